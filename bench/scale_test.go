package bench

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkScale gives what ten times the load costs the collector over five
// intervals, as a ratio: in all, and beyond what it takes with no load.
func BenchmarkScale(b *testing.B) {
	const interval, exact = "collection_interval: 2s", "heap: {sample_bytes: 1, max_overhead_percent: unlimited}"
	for _, c := range []struct {
		name, program, scenario string
		size                    int
		settings                []string
	}{
		{"processes", "crowd", "ticking", 200, []string{interval, "off_cpu: {enabled: true}", "heap: {source: go}"}},
		{"probed-processes", "crowd", "ticking", 20, []string{interval}},
		{"stacks", "heap-glibc", "distinct_stacks", 3000, []string{interval, exact}},
		{"live-blocks", "heap-glibc", "hoard", 100_000, []string{interval, exact}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var cpu, memory [3]float64
			for i, size := range []int{0, c.size, 10 * c.size} {
				target := workload.Start(b, c.program, c.scenario, size)
				if c.program == "crowd" {
					target.Step()
				}
				running := startCollector(b, []int{target.PID}, c.settings...)
				if c.program != "crowd" {
					target.Finish()
				}
				time.Sleep(time.Until(running.since.Add(11 * time.Second)))
				held := footprintOf(b, running.Process.Pid)
				cpu[i], memory[i] = running.used().Seconds(), held.peak+held.bpf
				b.Logf("%d: %.2f s to start, then %.2f s and %.0f MiB", size, running.cpuBefore.Seconds(), cpu[i], memory[i])
				running.finish(b, "service.name")
				target.Exit()
			}
			b.ReportMetric(0, "ns/op")
			for name, cost := range map[string][3]float64{"cpu": cpu, "memory": memory} {
				b.ReportMetric(cost[2]/cost[1], name)
				b.ReportMetric((cost[2]-cost[0])/(cost[1]-cost[0]), name+"-beyond-idle")
			}
		})
	}
}

// BenchmarkShutdown gives the time from SIGTERM to the collector's exit, with uprobes
// on 270 processes. Run it with -count.
func BenchmarkShutdown(b *testing.B) {
	target := workload.Start(b, "crowd", "ticking", 270)
	target.Step()
	for name, setting := range map[string]string{"heap": "", "heap-and-libc": "calls: {groups: [libc]}"} {
		b.Run(name, func(b *testing.B) {
			running := newCollector(filepath.Join(b.TempDir(), "recording.jsonl"), []int{target.PID}, setting)
			// The kernel removes probes in parallel, so the collector gets both CPUs.
			running.Cmd = onCPU(otherCPU+","+targetCPU, running.Args[3:]...)
			running.start(b)
			time.Sleep(time.Second)
			began := time.Now()
			stop(running.Cmd, syscall.SIGTERM)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "s")
			running.finish(b, "uprobe")
		})
	}
}
