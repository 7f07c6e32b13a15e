package heap_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func forEachNew(t *testing.T, scenario string, names []string, check func(*testing.T, rig.Figures)) {
	for _, name := range allocators(names...) {
		t.Run(name, func(t *testing.T) {
			check(t, rig.Record(t, workload.Start(t, "operators-"+name, scenario), rig.ExactHeap))
		})
	}
}

//test:arm64
func TestNewAndDeleteAreSeenOnce(t *testing.T) {
	forEachNew(t, "operators", []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"}, func(t *testing.T, heap rig.Figures) {
		assert.Equal(t, 100+200+400+768+1536+3<<20, heap.Under("inuse_space", "kept", "main"))
		assert.Equal(t, 10+20+40+128+256+512, heap.Under("alloc_space", "dropped", "main"))
		assert.Equal(t, 12, heap.Under("alloc_objects"))
		assert.Equal(t, 6, heap.Under("inuse_objects"))
	})
}

//test:arm64
//test:slow
func TestLeavingNewByAnExceptionOrALongjmpHarmsNothing(t *testing.T) {
	for _, scenario := range []string{"throws", "jumps"} {
		t.Run(scenario, func(t *testing.T) {
			// Debian's mimalloc aborts instead of calling the handler, with or without probes.
			forEachNew(t, scenario, []string{"glibc", "jemalloc", "tcmalloc"}, func(t *testing.T, heap rig.Figures) {
				assert.Equal(t, 3*77, heap.Under("inuse_space", "afterwards"))
				assert.Equal(t, 3*77, heap.Under("inuse_space"))
			})
		})
	}
}

func TestJemallocsOwnInterface(t *testing.T) {
	for _, name := range []string{"jemalloc", "prefixed"} {
		t.Run(name, func(t *testing.T) {
			heap := rig.Record(t, workload.Start(t, "extended-"+name, "extended"), rig.ExactHeap)
			assert.Equal(t, map[string]int{"extended": 1 + 20 + 300 + 4000}, heap.ByLeaf("inuse_space"))
			assert.Equal(t, map[string]int{"extended": 8}, heap.ByLeaf("alloc_objects"))
		})
	}
}

func withPrefix(prefix string) rig.Option {
	return func(c *rig.Settings) { c.Heap.SymbolPrefixes = []string{prefix} }
}

func TestSymbolPrefixesFindAnAllocatorOfTheProgramsOwn(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "custom", "prefixed"), rig.ExactHeap, withPrefix("my_"))
	assert.Equal(t, map[string]int{"prefixed": 300}, heap.ByLeaf("inuse_space"))
	assert.Equal(t, 340, heap.Under("alloc_space"))
}

func TestSwitchingFibersWithinAnAllocatorHarmsNothing(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "custom", "fibers"), rig.ExactHeap, withPrefix("my_"))
	assert.Equal(t, map[string]int{"prefixed": 300}, heap.ByLeaf("inuse_space"))
}

func TestASeccompAllowListSurvivesTheProbes(t *testing.T) {
	heap := rig.Record(t, workload.Start(t, "custom", "filtered"), rig.ExactHeap)
	assert.Equal(t, map[string]int{"filtered": 555}, heap.ByLeaf("inuse_space"))
}

// This is how kernels are served whose return probes a seccomp filter would catch.
//
//test:arm64
//test:slow
//test:timed
func TestHeapsAreExactWithoutReturnProbes(t *testing.T) {
	for _, name := range allocators("glibc", "musl", "jemalloc", "tcmalloc", "mimalloc") {
		t.Run(name, func(t *testing.T) {
			r := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(os.Getpid())}))
			r.Do(func() { r.Kernel().Features.ReturnProbes = false })
			program := workload.Start(t, "heap-"+name, "ledger", 7)
			r.Settle()
			want := program.StepInts()
			heap := r.Take().Of(program.PID)
			assert.EqualValues(t, want[0], heap.ByLeaf("alloc_space")["random_calls"])
			assert.EqualValues(t, want[2], heap.ByLeaf("inuse_space")["random_calls"])
		})
	}
}

func TestLibrariesOpensUpAnAllocatorThatIsNotExported(t *testing.T) {
	for library, want := range map[string]int{"libpool": 900, "libother": 0} {
		program := workload.Start(t, "loader", 0, 1, workload.Path(t, "libpool.so"))
		r := rig.Start(t, rig.ExactHeap, withPrefix("pool_"), rig.PIDs(program), func(c *rig.Settings) { c.Heap.Libraries = []string{library} })
		require.Equal(t, "loaded", program.Step())
		r.Settle()
		program.Step()
		assert.Equal(t, want, r.Take().Under("inuse_space", "work"), library)
		warnings := r.Logs.FilterMessageSnippet("heap.libraries names a library that no selected process has loaded")
		assert.Equal(t, want == 0, warnings.Len() == 1, library)
	}
}

func TestAnAllocatorThatIsLoadedLaterIsFound(t *testing.T) {
	program := workload.Start(t, "loader", 0, 1, "libmimalloc.so.2")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	require.Equal(t, "loaded", program.Step())
	r.Settle()
	program.Step()
	assert.Equal(t, 4321000, r.Take().ByLeaf("inuse_space")["main"])
}

func TestAProcessWithoutAnAllocatorIsExplainedOnce(t *testing.T) {
	program := workload.Start(t, "heap-stripped", "family")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Finish()
	require.Eventually(t, func() bool { return r.Take().Health.FailedAttachments["no_allocator"] > 0 }, rig.Patience, 100*time.Millisecond)
	heap := r.Take()
	_, sent := heap.Metric(profile.HeapInUse)
	assert.False(t, sent, "an unknown heap is not an empty one")
	assert.EqualValues(t, 1, heap.Health.FailedAttachments["no_allocator"])
	assert.Equal(t, 1, r.Logs.FilterMessageSnippet("No heap profile").Len())
}
