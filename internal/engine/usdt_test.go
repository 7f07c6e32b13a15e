package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// preloaded starts a program under the preload library, with the given mean gap.
func preloaded(t testing.TB, mean int, name string, args ...any) *workload.Program {
	t.Helper()
	cmd := workload.Command(t, name, args...)
	cmd.Env = append(os.Environ(), "LD_PRELOAD="+workload.Path(t, "libebpfprof.so"), fmt.Sprint("EBPFPROF_SAMPLE_BYTES=", mean))
	return workload.StartCommand(t, cmd)
}

func fromSource(source string) option { return func(c *settings) { c.Heap.Source = source } }

// sources returns the source of each profile of allocated bytes.
func (f figures) sources() (sources []string) {
	for _, p := range f.processes {
		for _, typed := range p.Profiles {
			if typed.Type.Name == "alloc_space" {
				sources = append(sources, typed.HeapSource)
			}
		}
	}
	return sources
}

func TestUSDTIsExactOverEveryAllocator(t *testing.T) {
	type check func(t *testing.T, program *workload.Program, finish func() figures)
	checks := map[[2]string]check{
		{"heap", "family"}: func(t *testing.T, _ *workload.Program, finish func() figures) {
			heap := finish()
			assert.Equal(t, map[string]int{
				"by_malloc": 640, "by_calloc": 1280, "by_aligned_alloc": 1920, "by_memalign": 2560, "by_valloc": 3200, "by_posix_memalign": 3840,
			}, heap.byLeaf("inuse_space"))
			assert.Equal(t, 12, heap.under("alloc_objects", "family", "main"))
		},
		{"heap", "failures"}: func(t *testing.T, _ *workload.Program, finish func() figures) {
			assert.Equal(t, map[string]int{"kept": 100}, finish().byLeaf("alloc_space"))
		},
		{"heap", "resizes"}: func(t *testing.T, _ *workload.Program, finish func() figures) {
			assert.Equal(t, map[string]int{"kept": 700, "resize_moves": 3000000, "resize_shrinks": 4000, "resize_from_null": 900},
				finish().byLeaf("inuse_space"))
		},
		{"heap", "ledger"}: func(t *testing.T, program *workload.Program, finish func() figures) {
			want, heap := program.StepInts(), finish()
			for i, sampleType := range []string{"alloc_space", "alloc_objects", "inuse_space"} {
				assert.EqualValues(t, want[i], heap.byLeaf(sampleType)["random_calls"], sampleType)
			}
		},
		{"operators", "operators"}: func(t *testing.T, _ *workload.Program, finish func() figures) {
			heap := finish()
			assert.Equal(t, 3004+3<<20, heap.under("inuse_space", "kept"))
			assert.Equal(t, 6, heap.under("alloc_objects", "dropped"))
			assert.Zero(t, heap.under("inuse_objects", "dropped"))
		},
		{"operators", "throws"}: func(t *testing.T, _ *workload.Program, finish func() figures) {
			assert.Equal(t, 3*77, finish().under("inuse_space", "afterwards"))
		},
	}
	// One profiler serves them all, as loading it is slow under emulation.
	programs, options := map[[3]string]*workload.Program{}, []option{exactHeap}
	for key := range checks {
		for _, allocator := range []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"} {
			if allocator == "mimalloc" && key[1] == "throws" {
				continue // Debian's build aborts there, with or without the library.
			}
			program := preloaded(t, 1, key[0]+"-"+allocator, key[1])
			programs[[3]string{key[0], key[1], allocator}], options = program, append(options, pids(program))
		}
	}
	// The ring has room to copy every stack of the longest scenario.
	r := start(t, append(options, func(c *settings) { c.Limits.RingBytes = 128 << 20 })...)
	for key, program := range programs {
		t.Run(key[1]+"/"+key[2], func(t *testing.T) {
			checks[[2]string(key[:2])](t, program, func() figures {
				program.Finish()
				heap := r.take().of(program.PID)
				require.Empty(t, heap.lost())
				require.Equal(t, []string{"usdt"}, heap.sources())
				return heap
			})
		})
	}
	chosen := r.logs.FilterMessage("Chose a heap source")
	assert.Equal(t, 8, chosen.Len(), "once for each executable")
	assert.Equal(t, 8, chosen.FilterField(zap.String("source", "usdt")).Len())
}

func TestUSDTCoversJemallocsFunctionsWithOrWithoutIt(t *testing.T) {
	with, without := preloaded(t, 1, "extended-jemalloc", "extended"), preloaded(t, 1, "preloaded", "opportunist")
	r := start(t, exactHeap, pids(with, without))
	with.Finish()
	without.Finish()
	heap := r.take()
	assert.Equal(t, map[string]int{"extended": 1 + 20 + 300 + 4000}, heap.of(with.PID).byLeaf("inuse_space"))
	assert.Equal(t, 5000, heap.of(without.PID).byLeaf("inuse_space")["opportunist"])
}

// recordSteps reads the events after each step, so that no stack is cut for want
// of room however late the profiler gets to run.
func recordSteps(t *testing.T, program *workload.Program, steps int, options ...option) figures {
	r := start(t, append(options, pids(program), func(c *settings) { c.Limits.RingBytes = 64 << 20 })...)
	for range steps {
		program.Step()
		r.settle()
	}
	heap := r.take()
	require.Empty(t, heap.lost())
	return heap
}

func TestUSDTKeepsOrderWhenThreadsTakeEachOthersAddresses(t *testing.T) {
	const threads, rounds = 4, 150
	steps := sized(100, 3)
	heap := recordSteps(t, preloaded(t, 1, "preloaded", "movers", rounds), steps, exactHeap, func(c *settings) {
		c.ShortLived = shortLived(time.Hour, false)
	})
	// Only a block whose free came after it, and before its successor, is short-lived.
	assert.Equal(t, steps*threads*rounds*13000, heap.under("short_lived_space", "mover"))
	assert.Zero(t, heap.under("inuse_space", "mover"))
}

func TestUSDTTotalsOverManySamplesAreWithinATenth(t *testing.T) {
	// The rarest site has 4,500 samples, so a tenth is over six standard errors.
	const steps = 150
	heap := recordSteps(t, preloaded(t, 32<<10, "preloaded", "sizes"), steps, exactHeap)
	allocated := heap.byLeaf("alloc_space")
	for site, want := range map[string]float64{"keeps_small": steps * 1e6, "drops_medium": steps * 1e7, "drops_large": steps * 1e7} {
		assert.InEpsilon(t, want, allocated[site], 0.1, site)
		t.Logf("%s: %.4f of the truth", site, float64(allocated[site])/want)
	}
	assert.InEpsilon(t, steps*10000, heap.under("inuse_objects", "keeps_small"), 0.1)
	assert.Len(t, heap.byLeaf("inuse_space"), 1)
}

func TestUSDTEventsCopyNoStackOnceTheRulesAreCached(t *testing.T) {
	program := preloaded(t, 1, "preloaded", "leaks")
	r := start(t, exactHeap, pids(program))
	// The compiler may give the first round code of its own.
	program.Step()
	program.Step()
	cold := r.take().health
	program.Step()
	warm := r.take()
	assert.Equal(t, 65, warm.under("alloc_objects", "leaks", "main", "_start"))
	assert.Equal(t, cold.CopiedStacks["heap"], warm.health.CopiedStacks["heap"])
}

func TestUSDTNamesALeakAndNotABufferBesideIt(t *testing.T) {
	program := preloaded(t, 1, "preloaded", "leaks")
	r := start(t, exactHeap, pids(program), func(c *settings) { c.Leak.RequireGrowth = true })
	program.Step()
	assert.Zero(t, r.take().under("leak_space"))
	var heap figures
	for range 5 {
		program.Step()
		heap = r.take()
	}
	assert.Equal(t, 6*4<<20, heap.under("leak_space"))
	assert.Equal(t, 6*4<<20+100000, heap.under("inuse_space"))
}

func TestUSDTFiltersBySizeAndChargesTheFreeingStack(t *testing.T) {
	heap := record(t, preloaded(t, 1, "heap-glibc", "lifetimes"), exactHeap, fromSource(config.SourceUSDT), func(c *settings) {
		c.Heap.MinSize, c.Heap.MaxSize, c.ShortLived = 70, 70, shortLived(time.Hour, true)
	})
	assert.Equal(t, map[string]int{"dropped": 700}, heap.byLeaf("alloc_space"))
	assert.Equal(t, map[string]int{"release_early": 700}, heap.byLeaf("short_lived_space"))
}

func TestUSDTLostFreesLeaveNoFalseLeak(t *testing.T) {
	program, flood := preloaded(t, 1, "heap-glibc", "hold_then_free", 400), preloaded(t, 1, "heap-glibc", "hoard", 5000)
	r := start(t, exactHeap, pids(program, flood), func(c *settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.take().under("leak_objects"))
	r.stalled(func() {
		flood.Finish()
		program.Finish()
	})
	heap := r.take()
	assert.Positive(t, heap.health.Lost["free"])
	assert.Zero(t, heap.of(program.PID).under("leak_space"))
	assert.Positive(t, heap.of(flood.PID).under("leak_space"), "a process that lost no free keeps its blocks")
}

func TestUSDTFollowsForkAndExec(t *testing.T) {
	program := preloaded(t, 1, "preloaded", "forks")
	r := start(t, exactHeap, pids(program))
	child := int(program.StepInts()[0])
	r.settle()
	program.Step()
	heap := r.take()
	assert.Equal(t, map[string]int{"forks": 111}, heap.of(program.PID).byLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_child": 222}, heap.of(child).byLeaf("inuse_space"))

	require.Equal(t, "ready", program.Step())
	r.settle()
	r.take()
	program.Finish()
	heap = r.take().of(child)
	assert.Equal(t, []string{"usdt"}, heap.sources())
	assert.Equal(t, map[string]int{"executed": 333}, heap.byLeaf("alloc_space"))
}

func TestUSDTProbesAreTakenOutOfAChildThatIsNotSelected(t *testing.T) {
	program := preloaded(t, 1, "preloaded", "forks")
	r := start(t, exactHeap, including(config.Rule{PID: new(program.PID), Children: new(false)}))
	child := int(program.StepInts()[0])
	require.Positive(t, workload.Breakpoints(t, program.PID))
	if r.Kernel().Features.UprobeMulti {
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, patience, 20*time.Millisecond)
	}
	program.Step()
	heap := r.take()
	assert.Equal(t, map[string]int{"forks": 111}, heap.of(program.PID).byLeaf("inuse_space"))
	assert.Empty(t, heap.of(child).processes)
}

func TestUSDTOutlivesTheMainThread(t *testing.T) {
	program := preloaded(t, 1, "preloaded", "leaderless")
	r := start(t, exactHeap, pids(program))
	program.Step()
	require.Eventually(t, func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.PID))
		return err == nil && strings.Contains(string(status), "zombie")
	}, patience, time.Millisecond)
	r.settle()
	program.Finish()
	assert.Equal(t, 333, r.take().under("inuse_space", "executed"))
}

// loadLate runs a library's work function once the profiler has seen it loaded.
func loadLate(t *testing.T, library string) (*recorder, figures) {
	program := workload.Start(t, "loader", 0, 1, workload.Path(t, library))
	r := start(t, exactHeap, pids(program))
	program.Step()
	r.settle()
	program.Step()
	return r, r.take()
}

func TestUSDTOfALibraryThatIsLoadedLaterReplacesTheUprobes(t *testing.T) {
	_, heap := loadLate(t, "libannouncer.so")
	assert.Equal(t, []string{"usdt"}, heap.sources())
	assert.Equal(t, map[string]int{"in_registers": 1000, "as_constants": 600, "in_parts": 250}, heap.byLeaf("alloc_space"))
	assert.Equal(t, map[string]int{"in_registers": 10, "in_parts": 5}, heap.byLeaf("inuse_objects"))
	assert.Equal(t, 1850, heap.under("alloc_space", "work", "main"))
}

func TestUSDTThatCannotBeDecodedLeavesTheUprobes(t *testing.T) {
	r, heap := loadLate(t, "libundecodable.so")
	assert.Equal(t, []string{"uprobe"}, heap.sources())
	assert.Equal(t, 180, heap.byLeaf("alloc_space")["work"])
	assert.EqualValues(t, 1, heap.health.FailedAttachments["usdt_refused"])
	warnings := r.logs.FilterMessageSnippet("Cannot use the USDT").All()
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].ContextMap()["error"], "8@size(%rip)")
}

func TestUSDTIsUsedOnlyIfTheSourceAllows(t *testing.T) {
	for source, want := range map[string][2][]string{
		config.SourceUprobe: {{"uprobe"}, {"uprobe"}}, config.SourceUSDT: {{"usdt"}, nil}, config.SourceGo: {},
	} {
		with, without := preloaded(t, 1, "heap-glibc", "hoard", 7), workload.Start(t, "heap-glibc", "hoard", 7)
		r := start(t, exactHeap, pids(with, without), fromSource(source))
		for i, program := range []*workload.Program{with, without} {
			program.Finish()
			heap := r.take().of(program.PID)
			assert.Equal(t, want[i], heap.sources(), source)
			assert.Equal(t, 7*len(want[i]), heap.byLeaf("alloc_objects")["kept"], source)
		}
	}
}

func TestUSDTNeedsNoIncludeRuleAndLeavesBystandersAlone(t *testing.T) {
	if !isolated(t) {
		return
	}
	workload.Start(t, "heap-glibc", "hoard", 1)
	r := start(t, exactHeap)
	assert.Zero(t, r.take().health.OpenFiles)

	program := preloaded(t, 1, "preloaded", "pairs", 10)
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		program.Step()
		if heap := r.take(); heap.under("alloc_objects", "pairs") > 0 {
			assert.Equal(t, []string{"usdt"}, heap.sources())
			return
		}
		require.True(t, time.Now().Before(deadline), "the process was never found")
	}
}
