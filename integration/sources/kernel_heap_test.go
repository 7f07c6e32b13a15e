package sources_test

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// kernelScenarios profiles with one receiver, which takes seconds to load in the
// VM, several programs that run one after the other.
type kernelScenarios struct {
	*rig.Recorder
	programs map[string]*workload.Program
}

func startKernelScenarios(t *testing.T, arguments map[string]int, options ...rig.Option) kernelScenarios {
	s := kernelScenarios{programs: map[string]*workload.Program{}}
	for name, argument := range arguments {
		s.programs[name] = workload.Start(t, "kernel_heap", name, argument)
		options = append(options, func(c *rig.Settings) {
			c.Include = append(c.Include, config.Rule{PID: new(s.programs[name].PID), Children: new(false)})
		})
	}
	s.Recorder = rig.Start(t, options...)
	return s
}

// step runs a program to its next checkpoint, and returns its figures.
func (s kernelScenarios) step(name string) rig.Figures {
	s.programs[name].Step()
	return s.Take().Of(s.programs[name].PID)
}

// drains waits until what a program holds with part of a function's name is at most
// limit. The kernel puts off some frees.
func (s kernelScenarios) drains(t *testing.T, name string, limit int, part string) {
	t.Helper()
	held := s.step(name).UnderPart(rig.KernelInUse, part)
	for deadline := time.Now().Add(rig.Patience); held > limit && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		held = s.Take().Of(s.programs[name].PID).UnderPart(rig.KernelInUse, part)
	}
	assert.LessOrEqual(t, held, limit)
}

// slabObjectBytes returns the size of a cache's objects, even if it has been merged with others.
func slabObjectBytes(t *testing.T, cache string) int {
	text, err := os.ReadFile("/sys/kernel/slab/" + cache + "/slab_size")
	require.NoError(t, err)
	size, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return size
}

//test:arm64
func TestKernelHeapAtTheDefaultSampling(t *testing.T) {
	const pipes = 128
	s := startKernelScenarios(t, map[string]int{"pipes": pipes, "handed_over": pipes, "leak": rig.Sized(16, 4)}, rig.KernelHeap(512<<10))

	t.Run("pipe buffers are in use until they are closed", func(t *testing.T) {
		held := s.step("pipes")
		assert.InEpsilon(t, pipes*rig.PipeBytes, held.Under(rig.KernelInUse, "fill_pipe", "main"), 0.05)
		assert.InEpsilon(t, pipes*rig.PipeBytes, held.UnderPart(rig.KernelInUse, "pipe_write"), 0.05)
		assert.InEpsilon(t, pipes*rig.PipeBytes/os.Getpagesize(), held.UnderPart("kernel_inuse_objects", "pipe_write"), 0.05)
		for name, sampleType := range map[profile.MetricName]string{profile.HeapInUse: rig.KernelInUse, profile.HeapAllocated: rig.KernelAllocated} {
			assert.Contains(t, held.Processes[0].Metrics, profile.Metric{Name: name, HeapKind: profile.HeapKernel, Int: int64(held.Under(sampleType))})
		}
		assert.Empty(t, held.Lost())
		s.drains(t, "pipes", 0, "pipe_write")
	})
	t.Run("a free counts from a process that is not selected", func(t *testing.T) {
		assert.InEpsilon(t, pipes*rig.PipeBytes, s.step("handed_over").Under(rig.KernelInUse, "fill_pipe"), 0.05)
		s.drains(t, "handed_over", 0, "pipe_write")
	})
	t.Run("a leak is told from a table", func(t *testing.T) {
		var f rig.Figures
		for steps := 0; f.Under(rig.KernelLeaked) == 0; steps++ {
			require.Less(t, steps, 40)
			f = s.step("leak")
		}
		assert.Equal(t, f.Under(rig.KernelLeaked), f.Under(rig.KernelLeaked, "fill_and_forget"))
		assert.InEpsilon(t, f.Under(rig.KernelInUse, "fill_and_forget"), f.Under(rig.KernelLeaked), 0.15)
		assert.Positive(t, f.Under(rig.KernelInUse, "fill_once"))
	})
}

func TestKernelHeapWithEveryBlock(t *testing.T) {
	const messages, vectors, tables, names = 2000, 200, 200, 500
	// Far more than the free objects that a cache keeps, which count if their free was not seen.
	side, timers := rig.Sized(120, 40), rig.Sized(16000, 4000)
	s := startKernelScenarios(t, map[string]int{
		"messages": messages, "large_vectors": vectors, "watches": side, "timers": timers, "faults": tables, "missing_files": names,
	}, rig.KernelHeap(1), func(c *rig.Settings) { c.Leak.RequireGrowth, c.Limits.LiveBlocks = false, 1<<18 })

	t.Run("kmalloc counts the bytes granted, and not its slabs too", func(t *testing.T) {
		held := s.step("messages")
		// Until the collector has learnt a stack, each block copies it, and a burst may find no room for that.
		whole, cut := held.Under(rig.KernelAllocated, "load_msg", "messages", "main"), held.Under(rig.KernelAllocated, "load_msg", "[truncated: ring_full]")
		assert.InEpsilon(t, messages*2048, whole+cut, 0.03)
		assert.Greater(t, whole, cut)
		assert.InEpsilon(t, messages*2048, held.Under(rig.KernelInUse, "load_msg"), 0.03)
		for leaf := range held.ByLeaf(rig.KernelAllocated) {
			assert.Contains(t, leaf, "alloc", "the leaf is the allocator, not the tracing code")
			assert.NotContains(t, leaf, "trace_km")
		}
		s.drains(t, "messages", messages*2048/50, "load_msg")
	})
	t.Run("a large kmalloc counts once", func(t *testing.T) {
		f := s.step("large_vectors")
		assert.Equal(t, vectors*16384, f.UnderPart(rig.KernelAllocated, "iovec"))
		assert.Zero(t, f.UnderPart(rig.KernelInUse, "iovec"))
	})
	t.Run("objects of a cache", func(t *testing.T) {
		watch := slabObjectBytes(t, "eventpoll_epi") + slabObjectBytes(t, "eventpoll_pwq")
		f := s.step("watches")
		// A new slab also takes an array with the cgroup of each object.
		records := f.UnderPart(rig.KernelInUse, "alloc_slab_obj_exts") + f.UnderPart(rig.KernelInUse, "memcg_alloc_slab_cgroups")
		assert.InEpsilon(t, side*side*watch, f.UnderPart(rig.KernelInUse, "epoll_ctl")-records, 0.05)
		s.drains(t, "watches", side*side*watch/2, "watches")
	})
	t.Run("blocks that are freed in bulk after a grace period go", func(t *testing.T) {
		// By a kernel frame, since a burst may find no room for its user stacks.
		held := s.step("timers").UnderPart(rig.KernelInUse, "timerfd_create")
		assert.Greater(t, held, timers*512)
		s.drains(t, "timers", held/8, "timerfd_create")
	})
	t.Run("a page fault counts its page table but not the process's page", func(t *testing.T) {
		f := s.step("faults")
		assert.InEpsilon(t, tables*os.Getpagesize(), f.Under(rig.KernelInUse, "faults", "main"), 0.05)
	})
	t.Run("a reclaimable cache is never a leak", func(t *testing.T) {
		f := s.step("missing_files")
		assert.Greater(t, f.Under(rig.KernelInUse, "__d_alloc", "missing_files"), names*128)
		assert.Less(t, f.Under(rig.KernelLeaked, "missing_files"), names*16)
	})
}

func TestKernelHeapReturnsToItsBaselineUnderConnectionChurn(t *testing.T) {
	s := startKernelScenarios(t, map[string]int{"churn": rig.Sized(100, 300)}, rig.KernelHeap(uint64(rig.Sized(16<<10, 4<<10))))
	var allocated, inInterrupts int
	var f rig.Figures
	for range 12 {
		f = s.step("churn")
		allocated += f.Under(rig.KernelAllocated, "one_connection")
		inInterrupts += f.UnderPart(rig.KernelAllocated, "net_rx_action")
		assert.Zero(t, f.Under(rig.KernelLeaked))
	}
	// Connections in TIME_WAIT do keep their ports.
	assert.Less(t, f.Under(rig.KernelInUse, "one_connection")-f.Under(rig.KernelInUse, "__inet_hash_connect"), allocated/100)
	assert.Zero(t, inInterrupts, "the receiving side runs in an interrupt of the sender")
}

func TestKernelHeapCountsWhatDoesNotFit(t *testing.T) {
	const pipes, limit = 20, 2048
	s := startKernelScenarios(t, map[string]int{"pipes": pipes, "handed_over": 1}, rig.KernelHeap(uint64(os.Getpagesize())),
		func(c *rig.Settings) { c.Limits.LiveBlocks = limit })

	full := s.step("pipes")
	allocated, held := full.UnderPart("kernel_alloc_objects", "pipe_write"), full.UnderPart("kernel_inuse_objects", "pipe_write")
	assert.Equal(t, pipes*rig.PipeBytes/os.Getpagesize(), allocated)
	assert.InDelta(t, limit*3/4, held, 50, "one process gets three quarters")
	assert.InDelta(t, allocated-held, full.Lost()["live_blocks_full"], 150)
	assert.Positive(t, s.step("handed_over").Under(rig.KernelInUse, "fill_pipe"), "another still finds room")

	s.programs["handed_over"].Finish()
	for _, program := range s.programs {
		program.Exit()
	}
	assert.Zero(t, s.Take().UnderPart(rig.KernelInUse, "pipe_write"))
	after := s.Take()
	assert.Empty(t, after.Processes)
	assert.Zero(t, after.Health.LiveBlocks)
	assert.Zero(t, after.Health.CacheBytes["stacks"])
}
