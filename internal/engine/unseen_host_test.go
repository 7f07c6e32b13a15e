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

func TestBlocksFreedWhileTheProbesWereOffAreNoLeak(t *testing.T) {
	program := workload.Start(t, "unseen", "frees_when_busy", 1000)
	r := start(t, budgeted, pids(program), func(c *settings) {
		c.Heap.SampleBytes, c.Leak = 1, config.Leak{Enabled: true, MinAge: 1}
	})
	require.Equal(t, "holding", program.Step())
	require.Equal(t, 100, r.take().under("leak_objects", "hold"))

	require.Equal(t, "freed", program.Step())
	r.until(10*time.Millisecond, func(f figures) bool { return !f.hasInUse() })
	r.until(100*time.Millisecond, func(f figures) bool {
		assert.Zero(t, f.under("leak_objects", "hold"))
		return f.hasInUse()
	})
	r.settle()
	program.Finish()
	assert.Equal(t, map[string]int{"afterwards": 10}, r.take().byLeaf("leak_space"))
}
