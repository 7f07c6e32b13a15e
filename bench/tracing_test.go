package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/workload"
)

// kernelHeaders returns a directory for BCC_KERNEL_SOURCE. Debian splits the
// headers in two, and bcc's memleak needs none of the running kernel's own.
func kernelHeaders(b *testing.B) string {
	dir := b.TempDir()
	for _, pattern := range []string{"/usr/src/linux-headers-*-common", "/usr/src/linux-headers-*-cloud-amd64"} {
		found, _ := filepath.Glob(pattern)
		require.NotEmpty(b, found, pattern)
		require.NoError(b, onCPU(otherCPU, "cp", "-asfn", found[len(found)-1]+"/.", dir).Run())
	}
	return dir
}

// BenchmarkTracing gives the target's CPU time for one malloc and free, when every
// allocation is recorded with its stack.
func BenchmarkTracing(b *testing.B) {
	const busyFor = time.Second
	headers := kernelHeaders(b)
	r := results{}
	measure := func(name string, attach func(pid int) (detach func())) float64 {
		program := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "heap-glibc"), "busy", strconv.Itoa(int(busyFor.Milliseconds()))))
		detach := attach(program.PID)
		perPair := float64(busyFor) / float64(program.StepInts()[0])
		detach()
		program.Exit()
		r.add(name+"-ns/pair", perPair)
		return perPair
	}
	for range 7 {
		measure("untraced", func(int) func() { return func() {} })
		peer := measure("memleak", func(pid int) func() {
			cmd := onCPU(otherCPU, "memleak-bpfcc", "-p", strconv.Itoa(pid), "600")
			cmd.Env = append(os.Environ(), "BCC_KERNEL_SOURCE="+headers, "PYTHONUNBUFFERED=1")
			startUntil(b, cmd, "Attaching to pid")
			// It says so before it attaches, and then sleeps.
			require.Eventually(b, func() bool {
				waitsIn, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", cmd.Process.Pid))
				return strings.Contains(string(waitsIn), "nanosleep")
			}, time.Minute, 50*time.Millisecond)
			return func() { stop(cmd, syscall.SIGKILL) }
		})
		ours := measure("ebpfprof", func(pid int) func() {
			c := startCollector(b, []int{pid}, "cpu: {enabled: false}", "heap: {sample_bytes: 1, max_overhead_percent: unlimited}")
			return func() {
				r.add("collector-%core", c.load())
				c.finish(b, "uprobe")
			}
		})
		r.add("ebpfprof/memleak", ours/peer)
	}
	r.report(b)
}
