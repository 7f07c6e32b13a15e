package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkBursts gives how many times longer a burst of allocations takes in a process that
// sleeps for 3 s between them: the mean of a minute, and the worst.
func BenchmarkBursts(b *testing.B) {
	command := []string{workload.Path(b, "forking"), "bursts", "60", "3500", "3000"}
	runs := []*held{hold(b, nil, command), hold(b, nil, command)}
	c := startCollector(b, []int{runs[1].Process.Pid})
	var bursts [2][]float64
	for _, run := range runs {
		run.release()
	}
	for i, run := range runs {
		require.NoError(b, run.Wait())
		for field := range strings.FieldsSeq(fmt.Sprint(run.Stdout)) {
			seconds, err := strconv.ParseFloat(field, 64)
			require.NoError(b, err)
			bursts[i] = append(bursts[i], seconds)
		}
	}
	c.finish(b, "ebpfprof.heap.core_overhead")
	usual, sum := median(bursts[0]), 0.0
	for _, seconds := range bursts[1] {
		sum += seconds
	}
	b.Logf("profiled bursts took %v s", bursts[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*usual, "unprofiled-ms")
	b.ReportMetric(sum/float64(len(bursts[1]))/usual, "mean")
	b.ReportMetric(slices.Max(bursts[1])/usual, "worst")
}

// BenchmarkStop gives the time from a signal that stops the collector until a busy target that
// it traces without a budget runs at full speed.
func BenchmarkStop(b *testing.B) {
	for name, signal := range map[string]syscall.Signal{"SIGSTOP": syscall.SIGSTOP, "SIGTSTP": syscall.SIGTSTP} {
		b.Run(name, func(b *testing.B) {
			runs := results{}
			for range 9 {
				target := workload.Start(b, "heap-glibc", "until_fast")
				c := newCollector(b.TempDir()+"/recording.jsonl", []int{target.PID}, "heap: {max_overhead_percent: unlimited}")
				// The kernel ignores SIGTSTP in a process group that no shell could continue.
				c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
				c.start(b)
				target.Resume()
				time.Sleep(500 * time.Millisecond)
				began := time.Now()
				require.NoError(b, c.Process.Signal(signal))
				target.Await()
				runs.add("ms", float64(time.Since(began).Microseconds())/1000)
				require.NoError(b, c.Process.Signal(syscall.SIGCONT))
				c.finish(b, "uprobe")
			}
			runs.report(b)
			b.ReportMetric(slices.Max(runs["ms"]), "slowest-ms")
		})
	}
}
