package bench

import (
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkTracing gives the target's CPU time for one malloc and free, when every
// allocation is recorded with its stack. The targets share one CPU, as in compare.
func BenchmarkTracing(b *testing.B) {
	const busyFor = time.Second
	headers := kernelHeaders(b)
	// Probes on one file run each other's filters, so ours gets a copy.
	ownLibc := b.TempDir()
	require.NoError(b, exec.Command("cp", "/lib/x86_64-linux-gnu/libc.so.6", ownLibc).Run())
	target := func(environment ...string) *workload.Program {
		cmd := onCPU(targetCPU, workload.Path(b, "heap-glibc"), "busy", strconv.Itoa(int(busyFor.Milliseconds())))
		cmd.Env = environment
		return workload.StartCommand(b, cmd)
	}
	targets := map[string]*workload.Program{"untraced": target(), "memleak": target(), "ebpfprof": target("LD_LIBRARY_PATH=" + ownLibc)}
	startMemleak(b, targets["memleak"].PID, headers)
	c := startCollector(b, []int{targets["ebpfprof"].PID}, "cpu: {enabled: false}", "heap: {sample_bytes: 1, max_overhead_percent: unlimited}")

	r := results{}
	for range 7 {
		collectorBefore := process.CPUTime(c.Process.Pid)
		for _, program := range targets {
			program.Resume()
		}
		pairs := map[string]float64{}
		for name, program := range targets {
			var err error
			pairs[name], err = strconv.ParseFloat(program.Await(), 64)
			require.NoError(b, err)
			r.add(name+"-ns/pair", float64(busyFor)/pairs[name])
			program.Step()
		}
		r.add("ebpfprof/memleak", pairs["memleak"]/pairs["ebpfprof"])
		r.add("collector-ns/pair", float64(process.CPUTime(c.Process.Pid)-collectorBefore)/pairs["ebpfprof"])
	}
	c.finish(b, "uprobe")
	r.report(b)
}
