package bench

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// distribution gives the percentage of requests that took up to some milliseconds.
type distribution []point

type point struct{ percent, milliseconds float64 }

// parseDistribution reads both tables that redis-benchmark prints, since each has points that the other lacks.
func parseDistribution(output []byte) distribution {
	var d distribution
	for line := range strings.Lines(string(output)) {
		var p point
		var count int
		if _, err := fmt.Sscanf(line, "%f%% <= %f milliseconds (cumulative count %d)", &p.percent, &p.milliseconds, &count); err == nil {
			d = append(d, point{float64(count), p.milliseconds})
		}
	}
	slices.SortFunc(d, func(a, b point) int { return cmp.Compare(a.milliseconds, b.milliseconds) })
	// The printed percentages are those asked for, and the counts those found.
	for i := range d {
		d[i].percent *= 100 / d[len(d)-1].percent
	}
	return d
}

func (d distribution) upTo(milliseconds float64) float64 {
	var below point
	for _, p := range d {
		if p.milliseconds > milliseconds {
			return below.percent + (p.percent-below.percent)*(milliseconds-below.milliseconds)/(p.milliseconds-below.milliseconds)
		}
		below = p
	}
	return 100
}

// percentile returns a latency of all the requests of equally large bursts, to a microsecond.
func percentile(bursts []distribution, wanted float64) float64 {
	return float64(sort.Search(1e7, func(microseconds int) bool {
		var sum float64
		for _, d := range bursts {
			sum += d.upTo(float64(microseconds) / 1000)
		}
		return sum >= wanted*float64(len(bursts))
	})) / 1000
}

func TestPercentilesAreOfAllBurstsTogether(t *testing.T) {
	quick := parseDistribution([]byte("50.000% <= 0.100 milliseconds (cumulative count 60)\n100.000% <= 0.200 milliseconds (cumulative count 100)\n"))
	slow := parseDistribution([]byte("100.000% <= 3.000 milliseconds (cumulative count 100)\n0.000% <= 1.000 milliseconds (cumulative count 0)\n"))
	require.InDelta(t, 0.1, percentile([]distribution{quick, slow}, 30), 0.0015)
	require.InDelta(t, 2, percentile([]distribution{quick, slow}, 75), 0.0015)
}

// loadInTurn sends bursts to each server in turn, and returns their latencies.
func loadInTurn(b *testing.B, servers []*held) [][]distribution {
	const turns, requests = 30, 15000
	bursts := make([][]distribution, len(servers))
	for range turns {
		for i, server := range servers {
			output, err := driveRedis(server, requests)
			require.NoError(b, err)
			d := parseDistribution(output)
			require.NotEmpty(b, d, string(output))
			bursts[i] = append(bursts[i], d)
		}
	}
	return bursts
}

// BenchmarkRedisLatency gives latencies as ratios to those of a server that is left
// alone. The servers take turns of a tenth of a second, because the machine's tail
// latency can change by half within seconds. The overhead shows that windows spend
// their budget on the profiled one all the same.
func BenchmarkRedisLatency(b *testing.B) {
	names := []string{"baseline", "control", "defaults"}
	var servers []*held
	for range names {
		servers = append(servers, hold(b, nil, redisCommand(b)))
		servers[len(servers)-1].release()
	}
	c := startCollector(b, []int{servers[len(servers)-1].Process.Pid})
	// Windows are rarer until they have paid for the full tracing before them.
	loadInTurn(b, servers)
	runs := results{}
	for began := time.Now(); time.Since(began) < *budget; {
		bursts := loadInTurn(b, servers)
		for _, p := range []float64{99, 99.9} {
			baseline := percentile(bursts[0], p)
			runs.add(fmt.Sprint("baseline-ms-p", p), baseline)
			for i := 1; i < len(names); i++ {
				runs.add(fmt.Sprint(names[i], "-p", p), percentile(bursts[i], p)/baseline)
			}
		}
	}
	c.finish(b, "windows")
	runs["overhead"] = c.gauge(b, "ebpfprof.heap.overhead")
	runs.report(b)
}
