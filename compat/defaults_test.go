package compat

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	prof "github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

func defaultConfig(t *testing.T) *prof.Config {
	t.Helper()
	c, ok := prof.NewFactory().CreateDefaultConfig().(*prof.Config)
	require.True(t, ok, "the default configuration is not a *Config")
	return c
}

// The fields are checked one by one, so that a new field may have any default.
func TestDefaultsAreAsReleased(t *testing.T) {
	c := defaultConfig(t)
	require.NoError(t, c.Validate())

	assert.Equal(t, prof.Duration(15*time.Second), c.CollectionInterval)
	assert.Empty(t, c.Include)
	assert.Empty(t, c.Exclude)
	assert.Equal(t, []string{"service.name", "process.pid", "container.id"}, c.SampleAttributes)

	assert.True(t, c.CPU.Enabled)
	assert.Equal(t, 19, c.CPU.Frequency)
	assert.Equal(t, "all", c.CPU.Stacks)
	assert.False(t, c.CPU.AllowUnsafeKernel)

	assert.False(t, c.OffCPU.Enabled)
	assert.Equal(t, prof.Duration(100*time.Microsecond), c.OffCPU.MinDuration)
	assert.Zero(t, c.OffCPU.MaxDuration)
	assert.Equal(t, []string{"interruptible", "uninterruptible"}, c.OffCPU.States)
	assert.Equal(t, "all", c.OffCPU.Stacks)

	assert.True(t, c.Heap.Enabled)
	assert.Equal(t, "auto", c.Heap.Source)
	assert.Equal(t, prof.ByteSize(512<<10), c.Heap.SampleBytes)
	assert.Zero(t, c.Heap.MinSize)
	assert.Zero(t, c.Heap.MaxSize)
	assert.Equal(t, prof.Budget(2), c.Heap.MaxOverheadPercent)
	assert.Empty(t, c.Heap.Libraries)
	assert.Empty(t, c.Heap.SymbolPrefixes)
	assert.False(t, c.Heap.Mmap)

	assert.True(t, c.Leak.Enabled)
	assert.Equal(t, prof.Duration(time.Minute), c.Leak.MinAge)
	assert.True(t, c.Leak.RequireGrowth)

	assert.False(t, c.ShortLived.Enabled)
	assert.Equal(t, prof.Duration(time.Millisecond), c.ShortLived.MaxLifetime)
	assert.Equal(t, "allocation", c.ShortLived.Stack)

	assert.False(t, c.KernelHeap.Enabled)
	assert.Equal(t, prof.ByteSize(512<<10), c.KernelHeap.SampleBytes)
	assert.False(t, c.CUDA.Enabled)

	assert.Empty(t, c.Calls.Groups)
	assert.Empty(t, c.Calls.Functions)
	assert.False(t, c.Calls.PerThread)
	assert.Nil(t, c.Calls.Between)

	assert.Equal(t, []string{"/usr/lib/debug"}, c.Symbols.DebugDirectories)

	assert.Equal(t, 256, c.Limits.StackDepth)
	assert.Equal(t, prof.ByteSize(128<<10), c.Limits.StackBytes)
	assert.Zero(t, c.Limits.LiveBlocks)
	assert.Zero(t, c.Limits.CacheBytes)
	assert.Zero(t, c.Limits.RingBytes)
	assert.Zero(t, c.Limits.CallSeries)
	assert.Zero(t, c.Limits.BacklogBytes)
	assert.Zero(t, c.Limits.ProbedProcesses)
}
