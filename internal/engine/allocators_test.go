package engine

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func forEachNew(t *testing.T, scenario string, names []string, check func(*testing.T, figures)) {
	for _, name := range allocators(names...) {
		t.Run(name, func(t *testing.T) { check(t, record(t, workload.Start(t, "operators-"+name, scenario), exactHeap)) })
	}
}

func TestNewAndDeleteAreSeenOnce(t *testing.T) {
	forEachNew(t, "operators", []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"}, func(t *testing.T, heap figures) {
		assert.Equal(t, 100+200+400+768+1536+3<<20, heap.under("inuse_space", "kept", "main"))
		assert.Equal(t, 10+20+40+128+256+512, heap.under("alloc_space", "dropped", "main"))
		assert.Equal(t, 12, heap.under("alloc_objects"))
		assert.Equal(t, 6, heap.under("inuse_objects"))
	})
}

func TestLeavingNewByAnExceptionOrALongjmpHarmsNothing(t *testing.T) {
	for _, scenario := range []string{"throws", "jumps"} {
		t.Run(scenario, func(t *testing.T) {
			// Debian's mimalloc aborts instead of calling the handler, with or without probes.
			forEachNew(t, scenario, []string{"glibc", "jemalloc", "tcmalloc"}, func(t *testing.T, heap figures) {
				assert.Equal(t, 3*77, heap.under("inuse_space", "afterwards"))
				assert.Equal(t, 3*77, heap.under("inuse_space"))
			})
		})
	}
}

func TestJemallocsOwnInterface(t *testing.T) {
	for _, name := range []string{"jemalloc", "prefixed"} {
		t.Run(name, func(t *testing.T) {
			heap := record(t, workload.Start(t, "extended-"+name, "extended"), exactHeap)
			assert.Equal(t, map[string]int{"extended": 1 + 20 + 300 + 4000}, heap.byLeaf("inuse_space"))
			assert.Equal(t, map[string]int{"extended": 8}, heap.byLeaf("alloc_objects"))
		})
	}
}

func withPrefix(prefix string) option {
	return func(c *settings) { c.Heap.SymbolPrefixes = []string{prefix} }
}

func TestSymbolPrefixesFindAnAllocatorOfTheProgramsOwn(t *testing.T) {
	heap := record(t, workload.Start(t, "custom", "prefixed"), exactHeap, withPrefix("my_"))
	assert.Equal(t, map[string]int{"prefixed": 300}, heap.byLeaf("inuse_space"))
	assert.Equal(t, 340, heap.under("alloc_space"))
}

func TestSwitchingFibersWithinAnAllocatorHarmsNothing(t *testing.T) {
	heap := record(t, workload.Start(t, "custom", "fibers"), exactHeap, withPrefix("my_"))
	assert.Equal(t, map[string]int{"prefixed": 300}, heap.byLeaf("inuse_space"))
}

func TestASeccompAllowListSurvivesTheProbes(t *testing.T) {
	heap := record(t, workload.Start(t, "custom", "filtered"), exactHeap)
	assert.Equal(t, map[string]int{"filtered": 555}, heap.byLeaf("inuse_space"))
}

// This is how kernels are served whose return probes a seccomp filter would catch.
func TestHeapsAreExactWithoutReturnProbes(t *testing.T) {
	for _, name := range allocators("glibc", "musl", "jemalloc", "tcmalloc", "mimalloc") {
		t.Run(name, func(t *testing.T) {
			r := start(t, exactHeap, including(config.Rule{PID: new(os.Getpid())}))
			r.Do(func() { r.Kernel().Features.ReturnProbes = false })
			program := workload.Start(t, "heap-"+name, "ledger", 7)
			r.settle()
			want := program.StepInts()
			heap := r.take().of(program.PID)
			assert.EqualValues(t, want[0], heap.byLeaf("alloc_space")["random_calls"])
			assert.EqualValues(t, want[2], heap.byLeaf("inuse_space")["random_calls"])
		})
	}
}

func TestLibrariesOpensUpAnAllocatorThatIsNotExported(t *testing.T) {
	for library, want := range map[string]int{"libpool": 900, "libother": 0} {
		program := workload.Start(t, "loader", 0, 1, workload.Path(t, "libpool.so"))
		r := start(t, exactHeap, withPrefix("pool_"), pids(program), func(c *settings) { c.Heap.Libraries = []string{library} })
		require.Equal(t, "loaded", program.Step())
		r.settle()
		program.Step()
		assert.Equal(t, want, r.take().under("inuse_space", "work"), library)
		warnings := r.logs.FilterMessageSnippet("heap.libraries names a library that no selected process has loaded")
		assert.Equal(t, want == 0, warnings.Len() == 1, library)
	}
}

func TestAnAllocatorThatIsLoadedLaterIsFound(t *testing.T) {
	program := workload.Start(t, "loader", 0, 1, "libmimalloc.so.2")
	r := start(t, exactHeap, pids(program))
	require.Equal(t, "loaded", program.Step())
	r.settle()
	program.Step()
	assert.Equal(t, 4321000, r.take().byLeaf("inuse_space")["main"])
}

func TestAProcessWithoutAnAllocatorIsExplainedOnce(t *testing.T) {
	program := workload.Start(t, "heap-stripped", "family")
	r := start(t, exactHeap, pids(program))
	program.Finish()
	require.Eventually(t, func() bool { return r.take().health.FailedAttachments["no_allocator"] > 0 }, patience, 100*time.Millisecond)
	heap := r.take()
	_, sent := heap.metric(profile.HeapInUse)
	assert.False(t, sent, "an unknown heap is not an empty one")
	assert.EqualValues(t, 1, heap.health.FailedAttachments["no_allocator"])
	assert.Equal(t, 1, r.logs.FilterMessageSnippet("No heap profile").Len())
}
