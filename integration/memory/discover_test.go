package memory_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func growAddon(t *testing.T, build string, steps int, options ...rig.Option) rig.Figures {
	program := workload.Start(t, "addon-"+build)
	options = append(options, rig.ExactHeap, rig.LargeRing, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))
	return grow(rig.Start(t, options...), program, steps)
}

func TestAnAllocatorThatALibraryKeepsToItselfIsDiscovered(t *testing.T) {
	f := growAddon(t, "symbols", 4, rig.Discovering)
	assert.Equal(t, map[string]int{"addon_forget": 4 * stepBytes}, f.ByLeaf("inuse_space"))
	assert.InEpsilon(t, 4*stepBytes, f.Regions(profile.MemoryChange)[profile.RegionMalloc], 0.15)
	assert.Zero(t, f.Under("resident_space", "addon_forget"), "an arena gets no stack")
}

func TestALibrarysOwnAllocatorIsLeftAloneUnlessAskedFor(t *testing.T) {
	f := growAddon(t, "symbols", 2)
	assert.Equal(t, map[string]int{"main": 2000}, f.ByLeaf("alloc_space"))
}

func TestAStrippedLibraryOwnsTheGrowthOfItsAllocator(t *testing.T) {
	f := growAddon(t, "stripped", 12, rig.Discovering)
	assert.Greater(t, f.Under("mmap_leak_space"), 6*stepBytes)
	assert.Equal(t, f.Under("mmap_leak_space"), f.Under("mmap_leak_space", "addon_forget", "main"))
}
