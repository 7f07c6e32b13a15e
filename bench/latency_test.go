package bench

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// percentile reads a latency from the distribution that redis-benchmark prints.
func percentile(b *testing.B, output []byte, wanted float64) float64 {
	var belowShare, belowLatency float64
	for line := range strings.Lines(string(output)) {
		var share, latency float64
		if _, err := fmt.Sscanf(line, "%f%% <= %f milliseconds", &share, &latency); err != nil {
			continue
		}
		if share >= wanted {
			return belowLatency + (latency-belowLatency)*(wanted-belowShare)/(share-belowShare)
		}
		belowShare, belowLatency = share, latency
	}
	b.Fatalf("no percentile %v in %s", wanted, output)
	return 0
}

// BenchmarkRedisLatency loads fresh servers in turn, one in three profiled with the
// defaults. It gives their latencies as ratios to the median of the baseline.
func BenchmarkRedisLatency(b *testing.B) {
	names := []string{"baseline", "A/A", "defaults"}
	runs := results{}
	for turn := range 15 * len(names) {
		name := names[(turn+turn/len(names))%len(names)]
		server := hold(b, nil, redisCommand(b))
		var c *collector
		if name == "defaults" {
			c = startCollector(b, []int{server.Process.Pid})
		}
		server.release()
		_, err := driveRedis(server, 50000)
		require.NoError(b, err)
		output, err := driveRedis(server, 300000)
		require.NoError(b, err)
		runs.add(name+"-p99", percentile(b, output, 99))
		runs.add(name+"-p99.9", percentile(b, output, 99.9))
		if c != nil {
			c.finish(b, "windows")
		}
		stop(server.Cmd, syscall.SIGKILL)
	}
	b.ReportMetric(0, "ns/op")
	for _, p := range []string{"-p99", "-p99.9"} {
		baseline := median(runs[names[0]+p])
		b.ReportMetric(baseline, names[0]+p+"-ms")
		for _, name := range names[1:] {
			b.ReportMetric(median(runs[name+p])/baseline, name+p)
		}
		for _, name := range names {
			b.Logf("%s: %.2f", name+p, runs[name+p])
		}
	}
}
