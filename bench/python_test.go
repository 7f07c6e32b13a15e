package bench

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkPython is BenchmarkSlowdown for a Python program that leaks, under profilers that show its frames.
func BenchmarkPython(b *testing.B) {
	bin := workload.Conda(b, "python/bench", "python=3.12", "py-spy", "memray") + "/bin/"
	j := job{environment: []string{"PYTHONHASHSEED=0"}, cost: cpuOfWholeRun, command: func(_ *testing.B, size int) []string {
		return []string{bin + "python", "testdata/leaking.py", strconv.Itoa(4000 * size)}
	}}
	// The scans need some 20 s, also on a fast CPU.
	const scanned = 100
	for _, a := range []arm{
		{name: "control", size: medium},
		{name: "ebpfprof", size: scanned, prepare: func(*testing.B) watcher {
			return func(b *testing.B, pid int) func() {
				// Short intervals bring the scans within the run.
				c := startCollector(b, []int{pid}, "collection_interval: 2s", "scan: {enabled: true, max_cpu_percent: 10}")
				return func() { c.finish(b, "__main__.SEEN") }
			}
		}},
		// It takes only CPU samples, at the same rate. Without --nonblocking it would stop the program for each.
		{name: "py-spy", size: medium, prepare: func(*testing.B) watcher {
			return func(b *testing.B, pid int) func() {
				const script = `sleep 0.2; exec "$0" record --nonblocking --rate 19 --output /dev/null --format raw --pid "$1"`
				cmd := onCPU(otherCPU, "sh", "-c", script, bin+"py-spy", strconv.Itoa(pid))
				start(b, cmd)
				return func() { stop(cmd, syscall.SIGKILL) }
			}
		}},
		{name: "memray", size: medium, treated: []string{"MEMRAY=malloc"}},
		{name: "memray-objects", size: medium, treated: []string{"MEMRAY=objects"}},
	} {
		b.Run(a.name, func(b *testing.B) {
			watch := a.watcher(b)
			resolve(b, func(round int) float64 { return compare(b, j, a, watch, round) })
		})
	}
}
