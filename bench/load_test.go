package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkCollectorLoad gives the collector's own CPU time with the defaults, over
// two intervals, after a first in which it reads symbols.
func BenchmarkCollectorLoad(b *testing.B) {
	for _, c := range []struct {
		name                string
		targets, bystanders int
	}{{"1-busy", 1, 0}, {"20-busy", 20, 0}, {"1000-bystanders", 1, 1000}} {
		b.Run(c.name, func(b *testing.B) {
			for range c.bystanders {
				start(b, exec.Command("sleep", "600"))
			}
			var pids []int
			for range c.targets {
				target := hold(b, nil, []string{workload.Path(b, "hot-glibc"), "600", "2000"})
				target.release()
				pids = append(pids, target.Process.Pid)
			}
			running := startCollector(b, pids)
			time.Sleep(17 * time.Second)
			running.resetLoad()
			time.Sleep(30 * time.Second)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(running.load(), "%core")
			running.finish(b, "windows")
		})
	}
}

func sleepers(count int) string {
	return fmt.Sprintf("for i in $(seq %d); do sleep 600 & done\n", count)
}

// onItsOwnHost returns a collector that will run in a PID namespace, beside what a script starts there.
func onItsOwnHost(b *testing.B, script string, settings ...string) *collector {
	c := newCollector(filepath.Join(b.TempDir(), "recording.jsonl"), nil, settings...)
	c.Cmd = exec.Command("sh", append([]string{"-c", "mount -t proc proc /proc || exit\n" + script + `exec "$@"`, "sh"}, c.Args...)...)
	c.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	return c
}

// BenchmarkFootprint runs the collector without an include rule, on a host of its own
// with a hundred sleeping processes and some busy ones. It gives its peak memory with its
// maps, its CPU time after the first interval, and how long it took to begin sampling.
func BenchmarkFootprint(b *testing.B) {
	busy := map[string][]string{"node": {"node", "testdata/words.js"}}
	for _, j := range jobs() {
		busy[j.name] = slices.Concat([]string{"env"}, j.environment, j.command(b, endless))
	}
	for _, c := range []struct {
		name, settings string
		busy           []string
	}{
		{"idle", "", nil},
		{"ordinary", "", []string{"hot", "sqlite3", "python", "redis"}},
		{"ordinary-with-uprobes", "include: [{pid: 1}]", []string{"hot", "sqlite3", "python", "redis"}},
		{"node-and-clang", "cpu: {frequency: 99}", []string{"node", "clang"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			script := sleepers(100)
			for _, name := range c.busy {
				script += "taskset -c " + targetCPU + " '" + strings.Join(busy[name], "' '") + "' >/dev/null &\n"
			}
			running := onItsOwnHost(b, script, c.settings)
			began := time.Now()
			running.start(b)
			b.ReportMetric(time.Since(began).Seconds(), "ready-s")
			time.Sleep(17 * time.Second)
			b.ReportMetric(running.used().Seconds(), "first-interval-s")
			running.resetLoad()
			time.Sleep(30 * time.Second)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(running.load(), "%core")
			held := footprintOf(b, running.Process.Pid)
			b.ReportMetric(held.peak+held.bpf, "MiB")
			b.ReportMetric(held.bpf, "MiB-of-maps")
			stop(running.Cmd, syscall.SIGTERM)
			require.True(b, running.ProcessState.Success())
		})
	}
}
