//go:build !vm

package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestWindowsNameTheLeakOfABusyProgram(t *testing.T) {
	for _, allocator := range []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"} {
		t.Run(allocator, func(t *testing.T) {
			cmd := workload.Command(t, "hot-"+allocator, 600, 100)
			require.NoError(t, cmd.Start())
			defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
			r := start(t, budgeted, including(config.Rule{PID: new(cmd.Process.Pid), Children: new(false)}), func(c *settings) {
				c.ShortLived = shortLived(time.Millisecond, false)
			})
			var all figures
			heap := r.until(time.Second, func(f figures) bool {
				if f.heapSource() == "windows" {
					assert.False(t, f.hasInUse())
					all.processes = append(all.processes, f.processes...)
				}
				return f.under("leak_space") > 0
			})
			assert.Equal(t, heap.under("leak_space"), heap.under("leak_space", "leak", "main"))
			assert.InDelta(t, 1/2.155, float64(all.under("alloc_space", "transient"))/float64(all.under("alloc_space")), 0.1)
			assert.Positive(t, all.under("short_lived_space", "transient"))
			assert.Zero(t, all.under("short_lived_space", "leak"))
		})
	}
}

func TestWindowsFindAMapThatOnlyGrows(t *testing.T) {
	program := workload.Start(t, "service-glibc", 0, 200)
	r := start(t, budgeted, pids(program))
	program.Step()
	heap := r.until(time.Second, func(f figures) bool { return f.under("leak_space") > 0 })
	assert.Equal(t, heap.under("leak_space"), heap.under("leak_space", "remember"))
}
