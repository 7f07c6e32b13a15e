//go:build !vm || arm64

package sources_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// largeBlocks leaves out what the Go runtime allocates for itself.
func largeBlocks(c *rig.Settings) { c.Heap.MinSize, c.Heap.MaxSize = 16<<10, 32<<10 }

//test:arm64
func TestACgoProgramGetsItsCHeapBesideItsGoHeap(t *testing.T) {
	for source, program := range map[string]*workload.Program{
		"uprobe": workload.Start(t, "cgoheap"),
		"usdt":   rig.Preloaded(t, 1, "cgoheap"),
	} {
		r := rig.Start(t, rig.ExactHeap, rig.Discovering, largeBlocks, rig.PIDs(program))
		program.Step()
		heap := r.Take()
		require.ElementsMatch(t, []string{"go", source}, heap.Sources())
		assert.Equal(t, 1<<20, heap.Under("inuse_space", "leak_c", "main.main"), source)
		assert.Equal(t, 2<<20, heap.Under("inuse_space", "main.leakGo", "main.main"), source)
		inUse, _ := heap.Metric(profile.HeapInUse)
		assert.EqualValues(t, heap.Under("inuse_space"), inUse, source)
	}
}

func TestTheHeapsOfGlibcsThreadsAreNotTakenForGosArenas(t *testing.T) {
	program := workload.Start(t, "cgoheap", "thread")
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	for range 10 {
		program.Step()
	}
	assert.InEpsilon(t, 10<<20, r.Take().Regions(profile.MemoryChange)[profile.RegionMalloc], 0.1)
}

func TestAGoProgramGetsUprobesOnlyWithDiscoveryAndC(t *testing.T) {
	for name, c := range map[string]struct {
		program  *workload.Program
		discover bool
	}{
		"without discovery": {workload.Start(t, "cgoheap"), false},
		"without C":         {startGo(t, "pie", "").Program, true},
	} {
		r := rig.Start(t, rig.ExactHeap, rig.PIDs(c.program), func(s *rig.Settings) { s.Heap.Discover = c.discover })
		c.program.Step()
		heap := r.Take()
		assert.Equal(t, []string{"go"}, heap.Sources(), name)
		assert.Zero(t, workload.Breakpoints(t, c.program.PID), name)
		assert.Empty(t, heap.Health.FailedAttachments, name)
		assert.Equal(t, []any{"go"}, r.Logged("Chose a heap source", "source"), name)
	}
}

func TestDiscoveryNeedsAnIncludeRuleForUprobes(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	program := workload.Start(t, "cgoheap")
	r := rig.Start(t, rig.ExactHeap, rig.Discovering)
	program.Step()
	assert.Equal(t, []string{"go"}, r.Take().Of(program.PID).Sources())
	assert.Zero(t, workload.Breakpoints(t, program.PID))
}
