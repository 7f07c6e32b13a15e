package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profiler"
	"github.com/ebpfprof/ebpfprof/internal/workload"
)

func startKernelWorkload(b *testing.B, scenario, milliseconds string) *workload.Program {
	cmd := onCPU(targetCPU, workload.Path(b, "kernel_heap"), scenario, milliseconds)
	cmd.Dir = b.TempDir()
	return workload.StartCommand(b, cmd)
}

// startKernelHeap runs the receiver's engine in this process, where it starts quickly
// enough to be turned on and off many times. Only the kernel heap is profiled.
func startKernelHeap(b *testing.B, pid int, c profiler.KernelHeapConfig) *profiler.Profiler {
	p, err := profiler.Start(profiler.Config{
		Include:    []process.Rule{{PID: pid}},
		KernelHeap: &c,
		Limits:     profiler.Limits{StackDepth: 256, StackBytes: 128 << 10},
	}, zap.NewNop())
	require.NoError(b, err)
	return p
}

func kernelMetric(s *profile.Snapshot, name profile.MetricName) (sum float64) {
	for _, p := range s.Processes {
		for _, m := range p.Metrics {
			if m.Name == name && m.HeapKind == profile.HeapKernel {
				sum += float64(m.Int)
			}
		}
	}
	return sum
}

// BenchmarkKernelHeapSlowdown gives the target's CPU time per unit of work, as a
// ratio to that just before and after, when nothing is attached. Tracepoints slow
// every process, so the baseline cannot run beside it.
func BenchmarkKernelHeapSlowdown(b *testing.B) {
	for _, scenario := range []string{"serve", "churn", "opens"} {
		b.Run(scenario, func(b *testing.B) {
			target := startKernelWorkload(b, scenario, "50")
			cost := func() float64 {
				target.Step() // The caches are cold after a pause.
				var costs []float64
				for range 3 {
					before := process.CPUTime(target.PID)
					units := target.StepInts()[0]
					costs = append(costs, float64(process.CPUTime(target.PID)-before)/float64(units))
				}
				return median(costs)
			}
			r, before := results{}, cost()
			for range 40 {
				p := startKernelHeap(b, target.PID, profiler.KernelHeapConfig{SampleBytes: 512 << 10})
				probed := cost()
				snapshot, _, err := p.Stop(b.Context())
				require.NoError(b, err)
				require.Positive(b, kernelMetric(snapshot, profile.HeapAllocated))
				between, control, after := cost(), cost(), cost()
				r.add("ratio", 2*probed/(before+between))
				r.add("control", 2*control/(between+after))
				r.add("baseline-ns/unit", between)
				before = after
			}
			r.report(b)
		})
	}
}

// BenchmarkKernelHeapChurn fails if a minute of loopback connections leaves a leak.
// It gives what is still in use then, and once the last TIME_WAIT has run out.
func BenchmarkKernelHeapChurn(b *testing.B) {
	target := startKernelWorkload(b, "churn", "100")
	p := startKernelHeap(b, target.PID, profiler.KernelHeapConfig{
		SampleBytes: 32 << 10,
		Leak:        &profiler.LeakConfig{MinAge: 2 * time.Second, RequireGrowth: true},
	})
	defer p.Stop(b.Context())
	var last *profile.Snapshot
	var connections int64
	run := func(intervals int, work func()) {
		for range intervals {
			for end := time.Now().Add(2 * time.Second); time.Now().Before(end); {
				work()
			}
			var err error
			last, _, err = p.Collect(b.Context())
			require.NoError(b, err)
			require.Zero(b, kernelMetric(last, profile.HeapLeaked))
		}
	}
	run(30, func() { connections += target.StepInts()[0] })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(connections), "connections")
	b.ReportMetric(kernelMetric(last, profile.HeapAllocated)/1e6, "MB-allocated")
	b.ReportMetric(kernelMetric(last, profile.HeapInUse)/1e6, "MB-in-use")
	run(35, func() { time.Sleep(time.Second) })
	b.ReportMetric(kernelMetric(last, profile.HeapInUse)/1e6, "MB-in-use-later")
}
