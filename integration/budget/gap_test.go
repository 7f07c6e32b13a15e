//go:build !vm

package budget_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkBlindGap measures how long a new process allocates unseen: from the
// return of fork, and from the start of main after a fork and an exec.
func BenchmarkBlindGap(b *testing.B) {
	const ticks, tick = 1000, 100 * time.Microsecond
	for _, how := range []string{"fork", "exec"} {
		b.Run(how, func(b *testing.B) {
			program := workload.Start(b, "gap", how, ticks, tick.Nanoseconds())
			r := rig.Start(b, rig.ExactHeap, rig.PIDs(program))
			var gaps []float64
			for b.Loop() {
				program.Step()
				missed := ticks - r.Take().Under("alloc_objects", "tick")
				gaps = append(gaps, float64(missed)*tick.Seconds()*1000)
			}
			slices.Sort(gaps)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)/2], "median-ms")
			b.ReportMetric(gaps[len(gaps)*9/10], "p90-ms")
			b.ReportMetric(gaps[len(gaps)-1], "max-ms")
		})
	}
}
