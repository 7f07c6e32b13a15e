package bench

import (
	"fmt"
	"strings"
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

// BenchmarkRedisLatency loads three servers in turn, one of them profiled with the
// defaults, and gives their latencies as ratios to the first.
func BenchmarkRedisLatency(b *testing.B) {
	names := []string{"baseline", "A/A", "defaults"}
	var servers []*held
	for range names {
		servers = append(servers, hold(b, nil, redisCommand(b)))
	}
	c := startCollector(b, []int{servers[2].Process.Pid})
	runs := results{}
	for range 11 {
		for i, server := range servers {
			server.release()
			output, err := driveRedis(server, 200000)
			require.NoError(b, err)
			runs.add(names[i]+"-p99", percentile(b, output, 99))
			runs.add(names[i]+"-p99.9", percentile(b, output, 99.9))
		}
	}
	c.finish(b, "windows")
	b.ReportMetric(0, "ns/op")
	for _, p := range []string{"-p99", "-p99.9"} {
		baseline := median(runs[names[0]+p])
		b.ReportMetric(baseline, names[0]+p+"-ms")
		for _, name := range names[1:] {
			b.ReportMetric(median(runs[name+p])/baseline, name+p)
		}
	}
}
