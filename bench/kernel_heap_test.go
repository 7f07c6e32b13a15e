package bench

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func startKernelWorkload(b *testing.B, scenario, milliseconds string) *workload.Program {
	cmd := onCPU(targetCPU, workload.Path(b, "kernel_heap"), scenario, milliseconds)
	cmd.Dir = b.TempDir()
	return workload.StartCommand(b, cmd)
}

// startKernelHeap runs the receiver's engine in this process, where it starts quickly
// enough to be turned on and off many times. Only the kernel heap is profiled.
func startKernelHeap(b *testing.B, pid int, sampleBytes config.ByteSize, leak config.Leak) *engine.Engine {
	c := nothingFor(pid)
	c.KernelHeap, c.Leak = config.KernelHeap{Enabled: true, SampleBytes: sampleBytes}, leak
	p, err := engine.Start(c, engine.Options{Log: zap.NewNop()})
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

// attachEmpty puts programs that only return on tracepoints. No design
// that uses those can cost less.
func attachEmpty(b *testing.B, tracepoints ...string) (detach func()) {
	var links []link.Link
	for _, name := range tracepoints {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
			Type:         ebpf.RawTracepoint,
			Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
		})
		require.NoError(b, err)
		l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program})
		require.NoError(b, errors.Join(err, program.Close()))
		links = append(links, l)
	}
	return func() {
		for _, l := range links {
			require.NoError(b, l.Close())
		}
	}
}

// alternate reports a target's CPU time per unit of work, as a ratio to that just
// before and after, when nothing is attached. Tracepoints slow every process, so
// the baseline cannot run beside it. work returns how many units it has done.
func alternate(b *testing.B, pid int, arms map[string]func() (detach func()), work func() int64) {
	cost := func() float64 {
		work() // The caches are cold after a pause.
		var costs []float64
		for range 3 {
			before := process.CPUTime(pid)
			units := work()
			costs = append(costs, float64(process.CPUTime(pid)-before)/float64(units))
		}
		return median(costs)
	}
	arms["control"] = func() func() { return func() {} }
	r, before := results{}, cost()
	for range 50 {
		for name, attach := range arms {
			detach := attach()
			treated := cost()
			detach()
			after := cost()
			r.add(name, 2*treated/(before+after))
			before = after
		}
		r.add("baseline-ns/unit", before)
	}
	r.report(b)
}

func kernelHeapArms(b *testing.B, pid int) map[string]func() (detach func()) {
	return map[string]func() (detach func()){
		"empty": func() func() {
			return attachEmpty(b, "kmalloc", "kfree", "kmem_cache_alloc", "kmem_cache_free", "mm_page_alloc", "mm_page_free")
		},
		"ratio": func() func() {
			p := startKernelHeap(b, pid, 512<<10, config.Leak{})
			return func() {
				snapshot, _, err := p.Stop(b.Context())
				require.NoError(b, err)
				require.Positive(b, kernelMetric(snapshot, profile.HeapAllocated))
			}
		},
	}
}

// BenchmarkKernelHeapCost has a real server that writes each request to a file,
// and three programs that do nothing but system calls.
func BenchmarkKernelHeapCost(b *testing.B) {
	b.Run("redis", func(b *testing.B) {
		logging := []string{"--dir", b.TempDir(), "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0"}
		server := hold(b, nil, slices.Insert(redisCommand(b), 1, logging...))
		server.release()
		alternate(b, server.Process.Pid, kernelHeapArms(b, server.Process.Pid), func() int64 {
			const requests = 4000
			_, err := driveRedis(server, requests)
			require.NoError(b, err)
			return requests
		})
	})
	for _, scenario := range []string{"serve", "churn", "opens"} {
		b.Run(scenario, func(b *testing.B) {
			target := startKernelWorkload(b, scenario, "25")
			alternate(b, target.PID, kernelHeapArms(b, target.PID), func() int64 { return target.StepInts()[0] })
		})
	}
}

// BenchmarkKernelHeapChurn fails if a minute of loopback connections leaves a leak.
// It gives what is still in use then, and once the last TIME_WAIT has run out.
func BenchmarkKernelHeapChurn(b *testing.B) {
	target := startKernelWorkload(b, "churn", "100")
	p := startKernelHeap(b, target.PID, 32<<10, config.Leak{Enabled: true, MinAge: config.Duration(2 * time.Second), RequireGrowth: true})
	defer func() { _, _, _ = p.Stop(b.Context()) }()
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
