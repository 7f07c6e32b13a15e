//go:build !vm

package budget_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:slow
func TestBlocksFreedWhileTheProbesWereOffAreNoLeak(t *testing.T) {
	program := workload.Start(t, "unseen", "frees_when_busy", 1000)
	r := rig.Start(t, rig.Budgeted, rig.PIDs(program), func(c *rig.Settings) {
		c.Heap.SampleBytes, c.Leak = 1, config.Leak{Enabled: true, MinAge: 1}
	})
	require.Equal(t, "holding", program.Step())
	require.Equal(t, 100, r.Take().Under("leak_objects", "hold"))

	require.Equal(t, "freed", program.Step())
	r.Until(10*time.Millisecond, func(f rig.Figures) bool { return !f.HasInUse() })
	r.Until(100*time.Millisecond, func(f rig.Figures) bool {
		assert.Zero(t, f.Under("leak_objects", "hold"))
		return f.HasInUse()
	})
	r.Settle()
	program.Finish()
	assert.Equal(t, map[string]int{"afterwards": 10}, r.Take().ByLeaf("leak_space"))
}
