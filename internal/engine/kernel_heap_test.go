package engine

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const (
	kernelAllocated = "kernel_alloc_space"
	kernelInUse     = "kernel_inuse_space"
	kernelLeaked    = "kernel_leak_space"
	pipeBytes       = 1 << 20
)

func kernelHeap(sampleBytes uint64) option {
	return func(c *settings) {
		c.KernelHeap = config.KernelHeap{Enabled: true, SampleBytes: config.ByteSize(sampleBytes)}
		leaksByGrowth(c)
		c.Limits.RingBytes, c.Limits.LiveBlocks = 32<<20, 1<<17
	}
}

// kernelScenarios profiles with one receiver, which takes seconds to load in the
// VM, several programs that run one after the other.
type kernelScenarios struct {
	*recorder
	programs map[string]*workload.Program
}

func startKernelScenarios(t *testing.T, arguments map[string]int, options ...option) kernelScenarios {
	s := kernelScenarios{programs: map[string]*workload.Program{}}
	for name, argument := range arguments {
		s.programs[name] = workload.Start(t, "kernel_heap", name, argument)
		options = append(options, func(c *settings) {
			c.Include = append(c.Include, config.Rule{PID: new(s.programs[name].PID), Children: new(false)})
		})
	}
	s.recorder = start(t, options...)
	return s
}

// step runs a program to its next checkpoint, and returns its figures.
func (s kernelScenarios) step(name string) figures {
	s.programs[name].Step()
	return s.take().of(s.programs[name].PID)
}

// drains waits until what a program holds with part of a function's name is at most
// limit. The kernel puts off some frees.
func (s kernelScenarios) drains(t *testing.T, name string, limit int, part string) {
	t.Helper()
	held := s.step(name).with(kernelInUse, part)
	for deadline := time.Now().Add(patience); held > limit && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		held = s.take().of(s.programs[name].PID).with(kernelInUse, part)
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

// with adds up the samples that have a function whose name contains part.
func (f figures) with(sampleType, part string) (sum int) {
	for _, s := range f.samples(sampleType) {
		if slices.ContainsFunc(functions(s), func(name string) bool { return strings.Contains(name, part) }) {
			sum += int(s.Value)
		}
	}
	return sum
}

func TestKernelHeapAtTheDefaultSampling(t *testing.T) {
	const pipes = 128
	s := startKernelScenarios(t, map[string]int{"pipes": pipes, "handed_over": pipes, "leak": sized(16, 4)}, kernelHeap(512<<10))

	t.Run("pipe buffers are in use until they are closed", func(t *testing.T) {
		held := s.step("pipes")
		assert.InEpsilon(t, pipes*pipeBytes, held.under(kernelInUse, "fill_pipe", "main"), 0.05)
		assert.InEpsilon(t, pipes*pipeBytes, held.with(kernelInUse, "pipe_write"), 0.05)
		assert.InEpsilon(t, pipes*pipeBytes/os.Getpagesize(), held.with("kernel_inuse_objects", "pipe_write"), 0.05)
		for name, sampleType := range map[profile.MetricName]string{profile.HeapInUse: kernelInUse, profile.HeapAllocated: kernelAllocated} {
			assert.Contains(t, held.processes[0].Metrics, profile.Metric{Name: name, HeapKind: profile.HeapKernel, Int: int64(held.under(sampleType))})
		}
		assert.Empty(t, held.lost())
		s.drains(t, "pipes", 0, "pipe_write")
	})
	t.Run("a free counts from a process that is not selected", func(t *testing.T) {
		assert.InEpsilon(t, pipes*pipeBytes, s.step("handed_over").under(kernelInUse, "fill_pipe"), 0.05)
		s.drains(t, "handed_over", 0, "pipe_write")
	})
	t.Run("a leak is told from a table", func(t *testing.T) {
		var f figures
		for steps := 0; f.under(kernelLeaked) == 0; steps++ {
			require.Less(t, steps, 40)
			f = s.step("leak")
		}
		assert.Equal(t, f.under(kernelLeaked), f.under(kernelLeaked, "fill_and_forget"))
		assert.InEpsilon(t, f.under(kernelInUse, "fill_and_forget"), f.under(kernelLeaked), 0.15)
		assert.Positive(t, f.under(kernelInUse, "fill_once"))
	})
}

func TestKernelHeapWithEveryBlock(t *testing.T) {
	const messages, vectors, tables, names = 2000, 200, 200, 500
	// Far more than the free objects that a cache keeps, which count if their free was not seen.
	side, timers := sized(120, 40), sized(16000, 4000)
	s := startKernelScenarios(t, map[string]int{
		"messages": messages, "large_vectors": vectors, "watches": side, "timers": timers, "faults": tables, "missing_files": names,
	}, kernelHeap(1), func(c *settings) { c.Leak.RequireGrowth, c.Limits.LiveBlocks = false, 1<<18 })

	t.Run("kmalloc counts the bytes granted, and not its slabs too", func(t *testing.T) {
		held := s.step("messages")
		// Until the collector has learnt a stack, each block copies it, and a burst may find no room for that.
		whole, cut := held.under(kernelAllocated, "load_msg", "messages", "main"), held.under(kernelAllocated, "load_msg", "[truncated: ring_full]")
		assert.InEpsilon(t, messages*2048, whole+cut, 0.03)
		assert.Greater(t, whole, cut)
		assert.InEpsilon(t, messages*2048, held.under(kernelInUse, "load_msg"), 0.03)
		for leaf := range held.byLeaf(kernelAllocated) {
			assert.Contains(t, leaf, "alloc", "the leaf is the allocator, not the tracing code")
			assert.NotContains(t, leaf, "trace_km")
		}
		s.drains(t, "messages", messages*2048/50, "load_msg")
	})
	t.Run("a large kmalloc counts once", func(t *testing.T) {
		f := s.step("large_vectors")
		assert.Equal(t, vectors*16384, f.with(kernelAllocated, "iovec"))
		assert.Zero(t, f.with(kernelInUse, "iovec"))
	})
	t.Run("objects of a cache", func(t *testing.T) {
		watch := slabObjectBytes(t, "eventpoll_epi") + slabObjectBytes(t, "eventpoll_pwq")
		assert.InEpsilon(t, side*side*watch, s.step("watches").with(kernelInUse, "epoll_ctl"), 0.05)
		s.drains(t, "watches", side*side*watch/2, "watches")
	})
	t.Run("blocks that are freed in bulk after a grace period go", func(t *testing.T) {
		held := s.step("timers").under(kernelInUse, "timers")
		assert.Greater(t, held, timers*512)
		s.drains(t, "timers", held/8, "timers")
	})
	t.Run("a page fault counts its page table but not the process's page", func(t *testing.T) {
		f := s.step("faults")
		assert.InEpsilon(t, tables*os.Getpagesize(), f.under(kernelInUse, "faults", "main"), 0.05)
	})
	t.Run("a reclaimable cache is never a leak", func(t *testing.T) {
		f := s.step("missing_files")
		assert.Greater(t, f.under(kernelInUse, "__d_alloc", "missing_files"), names*128)
		assert.Less(t, f.under(kernelLeaked, "missing_files"), names*16)
	})
}

func TestKernelHeapReturnsToItsBaselineUnderConnectionChurn(t *testing.T) {
	s := startKernelScenarios(t, map[string]int{"churn": sized(100, 300)}, kernelHeap(uint64(sized(16<<10, 4<<10))))
	var allocated, inInterrupts int
	var f figures
	for range 12 {
		f = s.step("churn")
		allocated += f.under(kernelAllocated, "one_connection")
		inInterrupts += f.with(kernelAllocated, "net_rx_action")
		assert.Zero(t, f.under(kernelLeaked))
	}
	// Connections in TIME_WAIT do keep their ports.
	assert.Less(t, f.under(kernelInUse, "one_connection")-f.under(kernelInUse, "__inet_hash_connect"), allocated/100)
	assert.Zero(t, inInterrupts, "the receiving side runs in an interrupt of the sender")
}

func TestKernelHeapCountsWhatDoesNotFit(t *testing.T) {
	const pipes, limit = 20, 2048
	s := startKernelScenarios(t, map[string]int{"pipes": pipes, "handed_over": 1}, kernelHeap(uint64(os.Getpagesize())),
		func(c *settings) { c.Limits.LiveBlocks = limit })

	full := s.step("pipes")
	allocated, held := full.with("kernel_alloc_objects", "pipe_write"), full.with("kernel_inuse_objects", "pipe_write")
	assert.Equal(t, pipes*pipeBytes/os.Getpagesize(), allocated)
	assert.InDelta(t, limit*3/4, held, 50, "one process gets three quarters")
	assert.InDelta(t, allocated-held, full.lost()["live_blocks_full"], 150)
	assert.Positive(t, s.step("handed_over").under(kernelInUse, "fill_pipe"), "another still finds room")

	s.programs["handed_over"].Finish()
	for _, program := range s.programs {
		program.Exit()
	}
	assert.Zero(t, s.take().with(kernelInUse, "pipe_write"))
	after := s.take()
	assert.Empty(t, after.processes)
	assert.Zero(t, after.health.LiveBlocks)
	assert.Zero(t, after.health.CacheBytes["stacks"])
}
