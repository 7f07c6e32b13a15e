//go:build !vm

package budget_test

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const benchInterval, benchMinAge = 15 * time.Second, 5 * time.Second

// subject is a running program that knows what it has allocated.
type subject struct {
	pid int
	// truth returns the bytes that each site has allocated, and ends the program.
	truth func() map[string]float64
}

func hot(allocator string, leakEvery int) func(*testing.B, time.Duration) subject {
	return func(b *testing.B, length time.Duration) subject {
		cmd := workload.Command(b, "hot-"+allocator, length.Seconds()+0.5, leakEvery)
		var output bytes.Buffer
		cmd.Stdout = &output
		require.NoError(b, cmd.Start())
		b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		return subject{cmd.Process.Pid, func() map[string]float64 {
			require.NoError(b, cmd.Wait())
			var perSecond, leaked float64
			_, err := fmt.Sscanf(output.String(), "%f requests per CPU second, %f bytes leaked", &perSecond, &leaked)
			require.NoError(b, err)
			each := 64 * perSecond * (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()
			return map[string]float64{"transient": each, "remember": each, "cache": each / 50, "label": each / 8, "leak": leaked}
		}}
	}
}

func service(allocator string, leakEvery, growEvery int) func(*testing.B, time.Duration) subject {
	return func(b *testing.B, _ time.Duration) subject {
		program := workload.Start(b, "service-"+allocator, leakEvery, growEvery)
		program.Step()
		return subject{program.PID, func() map[string]float64 {
			truth := map[string]float64{}
			for i, bytes := range program.StepInts() {
				truth[[]string{"parse", "respond", "refresh_cache", "lose", "remember"}[i]] = float64(bytes)
			}
			program.Exit()
			return truth
		}}
	}
}

func (s subject) profile(b *testing.B) *rig.Recorder {
	return rig.Start(b, rig.Budgeted, rig.Including(config.Rule{PID: new(s.pid), Children: new(false)}), func(c *rig.Settings) { c.Leak.MinAge = config.Duration(benchMinAge) })
}

// BenchmarkVerdict gives the first collection within a minute that names a leak of
// one request in 2,000. Run it with -count.
func BenchmarkVerdict(b *testing.B) {
	run := func(name, leak string, launch func(*testing.B, time.Duration) subject) {
		b.Run(name, func(b *testing.B) {
			r, began, namedAt := launch(b, 2*time.Minute).profile(b), time.Now(), math.Inf(1)
			for elapsed := benchInterval; elapsed <= time.Minute && math.IsInf(namedAt, 1); elapsed += benchInterval {
				time.Sleep(time.Until(began.Add(elapsed)))
				if r.Take().Names(leak) {
					namedAt = elapsed.Seconds()
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(namedAt, "named-at-s")
		})
	}
	run("hot-glibc", "leak", hot("glibc", 2000))
	run("hot-jemalloc", "leak", hot("jemalloc", 2000))
	run("service", "lose", service("glibc", 2000, 0))
}

// BenchmarkWindows holds the estimates of windows against the truth, with the
// default budget and interval and a minimum age of 5 s. Each line is one run.
func BenchmarkWindows(b *testing.B) {
	for _, c := range []struct {
		name, leak string
		start      func(*testing.B, time.Duration) subject
	}{
		{"hot-glibc", "leak", hot("glibc", 2000)},
		{"hot-jemalloc", "leak", hot("jemalloc", 2000)},
		{"hot-tcmalloc", "leak", hot("tcmalloc", 2000)},
		{"hot-mimalloc", "leak", hot("mimalloc", 2000)},
		{"hot-glibc-1in200", "leak", hot("glibc", 200)},
		{"hot-glibc-1in10000", "leak", hot("glibc", 10000)},
		{"service-glibc", "lose", service("glibc", 2000, 0)},
		{"service-map", "remember", service("glibc", 0, 2000)},
		{"clean-hot-glibc", "", hot("glibc", 0)},
		{"clean-hot-jemalloc", "", hot("jemalloc", 0)},
		{"clean-service", "", service("glibc", 0, 0)},
	} {
		b.Run(c.name, func(b *testing.B) {
			length := time.Minute
			if c.leak == "" {
				length = 10 * time.Minute
			}
			target := c.start(b, length)
			r := target.profile(b)
			var all, last rig.Figures
			namedAt, falseLeaks := math.Inf(1), 0
			began := time.Now()
			for elapsed := benchInterval; elapsed <= length; elapsed += benchInterval {
				time.Sleep(time.Until(began.Add(elapsed)))
				last = r.Take()
				all.Processes = append(all.Processes, last.Processes...)
				if last.Names(c.leak) {
					namedAt = min(namedAt, elapsed.Seconds())
				} else if last.Under("leak_space") > 0 {
					falseLeaks++
				}
			}

			truth, total, worst := target.truth(), 0.0, 0.0
			for _, bytes := range truth {
				total += bytes
			}
			estimate := float64(all.Under("alloc_space"))
			for site, bytes := range truth {
				worst = max(worst, math.Abs(float64(all.Under("alloc_space", site))/estimate-bytes/total))
			}
			overhead, _ := last.Metric(profile.HeapOverhead)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(falseLeaks), "wrong-verdicts")
			b.ReportMetric(estimate/total, "total/true")
			b.ReportMetric(100*worst, "share-error-points")
			b.ReportMetric(100*overhead, "overhead-%")
			if !strings.HasPrefix(c.name, "clean") {
				b.ReportMetric(namedAt, "named-at-s")
				b.ReportMetric(float64(last.Under("leak_space", c.leak))/(truth[c.leak]*(1-benchMinAge.Seconds()/length.Seconds())), "leak/true")
			}
		})
	}
}

// BenchmarkBackOff gives how long a process that turns busy stays probed, after it
// has been idle for long enough to save up all that it can. Run it with -count.
func BenchmarkBackOff(b *testing.B) {
	program := workload.Start(b, "heap-glibc", "until_fast")
	rig.Start(b, rig.Budgeted, rig.PIDs(program))
	time.Sleep(4 * time.Second)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(program.StepInts()[0])/1000, "ms")
}
