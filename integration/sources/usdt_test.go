package sources_test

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
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestUSDTIsExactOverEveryAllocator(t *testing.T) {
	type check func(t *testing.T, program *workload.Program, finish func() rig.Figures)
	checks := map[[2]string]check{
		{"heap", "family"}: func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
			heap := finish()
			assert.Equal(t, map[string]int{
				"by_malloc": 640, "by_calloc": 1280, "by_aligned_alloc": 1920, "by_memalign": 2560, "by_valloc": 3200, "by_posix_memalign": 3840,
			}, heap.ByLeaf("inuse_space"))
			assert.Equal(t, 12, heap.Under("alloc_objects", "family", "main"))
		},
		{"heap", "failures"}: func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
			assert.Equal(t, map[string]int{"kept": 100}, finish().ByLeaf("alloc_space"))
		},
		{"heap", "resizes"}: func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
			assert.Equal(t, map[string]int{"kept": 700, "resize_moves": 3000000, "resize_shrinks": 4000, "resize_from_null": 900},
				finish().ByLeaf("inuse_space"))
		},
		{"heap", "ledger"}: func(t *testing.T, program *workload.Program, finish func() rig.Figures) {
			want, heap := program.StepInts(), finish()
			for i, sampleType := range []string{"alloc_space", "alloc_objects", "inuse_space"} {
				assert.EqualValues(t, want[i], heap.ByLeaf(sampleType)["random_calls"], sampleType)
			}
		},
		{"operators", "operators"}: func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
			heap := finish()
			assert.Equal(t, 3004+3<<20, heap.Under("inuse_space", "kept"))
			assert.Equal(t, 6, heap.Under("alloc_objects", "dropped"))
			assert.Zero(t, heap.Under("inuse_objects", "dropped"))
		},
		{"operators", "throws"}: func(t *testing.T, _ *workload.Program, finish func() rig.Figures) {
			assert.Equal(t, 3*77, finish().Under("inuse_space", "afterwards"))
		},
	}
	// One profiler serves them all, as loading it is slow under emulation.
	programs, options := map[[3]string]*workload.Program{}, []rig.Option{rig.ExactHeap}
	for key := range checks {
		for _, allocator := range []string{"glibc", "jemalloc", "tcmalloc", "mimalloc"} {
			if allocator == "mimalloc" && key[1] == "throws" {
				continue // Debian's build aborts there, with or without the library.
			}
			program := rig.Preloaded(t, 1, key[0]+"-"+allocator, key[1])
			programs[[3]string{key[0], key[1], allocator}], options = program, append(options, rig.PIDs(program))
		}
	}
	// The ring has room to copy every stack of the longest scenario.
	r := rig.Start(t, append(options, func(c *rig.Settings) { c.Limits.RingBytes = 128 << 20 })...)
	for key, program := range programs {
		t.Run(key[1]+"/"+key[2], func(t *testing.T) {
			checks[[2]string(key[:2])](t, program, func() rig.Figures {
				program.Finish()
				heap := r.Take().Of(program.PID)
				require.Empty(t, heap.Lost())
				require.Equal(t, []string{"usdt"}, heap.Sources())
				return heap
			})
		})
	}
	chosen := r.Logs.FilterMessage("Chose a heap source")
	assert.Equal(t, 8, chosen.Len(), "once for each executable")
	assert.Equal(t, 8, chosen.FilterField(zap.String("source", "usdt")).Len())
}

func TestUSDTCoversJemallocsFunctionsWithOrWithoutIt(t *testing.T) {
	with, without := rig.Preloaded(t, 1, "extended-jemalloc", "extended"), rig.Preloaded(t, 1, "preloaded", "opportunist")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(with, without))
	with.Finish()
	without.Finish()
	heap := r.Take()
	assert.Equal(t, map[string]int{"extended": 1 + 20 + 300 + 4000}, heap.Of(with.PID).ByLeaf("inuse_space"))
	assert.Equal(t, 5000, heap.Of(without.PID).ByLeaf("inuse_space")["opportunist"])
}

// recordSteps reads the events after each step, so that no stack is cut for want
// of room however late the profiler gets to run.
func recordSteps(t *testing.T, program *workload.Program, steps int, options ...rig.Option) rig.Figures {
	r := rig.Start(t, append(options, rig.PIDs(program), func(c *rig.Settings) { c.Limits.RingBytes = 64 << 20 })...)
	for range steps {
		program.Step()
		r.Settle()
	}
	heap := r.Take()
	require.Empty(t, heap.Lost())
	return heap
}

func TestUSDTKeepsOrderWhenThreadsTakeEachOthersAddresses(t *testing.T) {
	const threads, rounds = 4, 150
	steps := rig.Sized(100, 3)
	heap := recordSteps(t, rig.Preloaded(t, 1, "preloaded", "movers", rounds), steps, rig.ExactHeap, func(c *rig.Settings) {
		c.ShortLived = rig.ShortLived(time.Hour, false)
	})
	// Only a block whose free came after it, and before its successor, is short-lived.
	assert.Equal(t, steps*threads*rounds*13000, heap.Under("short_lived_space", "mover"))
	assert.Zero(t, heap.Under("inuse_space", "mover"))
}

func TestUSDTTotalsOverManySamplesAreWithinATenth(t *testing.T) {
	// The rarest site has 4,500 samples, so a tenth is over six standard errors.
	const steps = 150
	heap := recordSteps(t, rig.Preloaded(t, 32<<10, "preloaded", "sizes"), steps, rig.ExactHeap)
	allocated := heap.ByLeaf("alloc_space")
	for site, want := range map[string]float64{"keeps_small": steps * 1e6, "drops_medium": steps * 1e7, "drops_large": steps * 1e7} {
		assert.InEpsilon(t, want, allocated[site], 0.1, site)
		t.Logf("%s: %.4f of the truth", site, float64(allocated[site])/want)
	}
	assert.InEpsilon(t, steps*10000, heap.Under("inuse_objects", "keeps_small"), 0.1)
	assert.Len(t, heap.ByLeaf("inuse_space"), 1)
}

//test:arm64
func TestUSDTEventsCopyNoStackOnceTheRulesAreCached(t *testing.T) {
	program := rig.Preloaded(t, 1, "preloaded", "leaks")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	// The compiler may give the first round code of its own.
	program.Step()
	program.Step()
	cold := r.Take().Health
	program.Step()
	warm := r.Take()
	assert.Equal(t, 65, warm.Under("alloc_objects", "leaks", "main", "_start"))
	assert.Equal(t, cold.CopiedStacks["heap"], warm.Health.CopiedStacks["heap"])
}

func TestUSDTNamesALeakAndNotABufferBesideIt(t *testing.T) {
	program := rig.Preloaded(t, 1, "preloaded", "leaks")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	program.Step()
	assert.Zero(t, r.Take().Under("leak_space"))
	var heap rig.Figures
	for range 5 {
		program.Step()
		heap = r.Take()
	}
	assert.Equal(t, 6*4<<20, heap.Under("leak_space"))
	assert.Equal(t, 6*4<<20+100000, heap.Under("inuse_space"))
}

func TestUSDTFiltersBySizeAndChargesTheFreeingStack(t *testing.T) {
	heap := rig.Record(t, rig.Preloaded(t, 1, "heap-glibc", "lifetimes"), rig.ExactHeap, rig.FromSource(config.SourceUSDT), func(c *rig.Settings) {
		c.Heap.MinSize, c.Heap.MaxSize, c.ShortLived = 70, 70, rig.ShortLived(time.Hour, true)
	})
	assert.Equal(t, map[string]int{"dropped": 700}, heap.ByLeaf("alloc_space"))
	assert.Equal(t, map[string]int{"release_early": 700}, heap.ByLeaf("short_lived_space"))
}

func TestUSDTLostFreesLeaveNoFalseLeak(t *testing.T) {
	program, flood := rig.Preloaded(t, 1, "heap-glibc", "hold_then_free", 400), rig.Preloaded(t, 1, "heap-glibc", "hoard", 5000)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program, flood), func(c *rig.Settings) { c.Limits.RingBytes = 256 << 10 })
	program.Step()
	require.Equal(t, 400, r.Take().Under("leak_objects"))
	r.Stalled(func() {
		flood.Finish()
		program.Finish()
	})
	heap := r.Take()
	assert.Positive(t, heap.Health.Lost["free"])
	assert.Zero(t, heap.Of(program.PID).Under("leak_space"))
	assert.Positive(t, heap.Of(flood.PID).Under("leak_space"), "a process that lost no free keeps its blocks")
}

func TestUSDTFollowsForkAndExec(t *testing.T) {
	program := rig.Preloaded(t, 1, "preloaded", "forks")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	child := int(program.StepInts()[0])
	r.Settle()
	program.Step()
	heap := r.Take()
	assert.Equal(t, map[string]int{"forks": 111}, heap.Of(program.PID).ByLeaf("inuse_space"))
	assert.Equal(t, map[string]int{"in_child": 222}, heap.Of(child).ByLeaf("inuse_space"))

	require.Equal(t, "ready", program.Step())
	r.Settle()
	r.Take()
	program.Finish()
	heap = r.Take().Of(child)
	assert.Equal(t, []string{"usdt"}, heap.Sources())
	assert.Equal(t, map[string]int{"executed": 333}, heap.ByLeaf("alloc_space"))
}

func TestUSDTProbesAreTakenOutOfAChildThatIsNotSelected(t *testing.T) {
	program := rig.Preloaded(t, 1, "preloaded", "forks")
	r := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(program.PID), Children: new(false)}))
	child := int(program.StepInts()[0])
	require.Positive(t, workload.Breakpoints(t, program.PID))
	if r.Kernel().Features.UprobeMulti {
		require.Eventually(t, func() bool { return workload.Breakpoints(t, child) == 0 }, rig.Patience, 20*time.Millisecond)
	}
	program.Step()
	heap := r.Take()
	assert.Equal(t, map[string]int{"forks": 111}, heap.Of(program.PID).ByLeaf("inuse_space"))
	assert.Empty(t, heap.Of(child).Processes)
}

func TestUSDTOutlivesTheMainThread(t *testing.T) {
	program := rig.Preloaded(t, 1, "preloaded", "leaderless")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	require.Eventually(t, func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.PID))
		return err == nil && strings.Contains(string(status), "zombie")
	}, rig.Patience, time.Millisecond)
	r.Settle()
	program.Finish()
	assert.Equal(t, 333, r.Take().Under("inuse_space", "executed"))
}

// loadLate runs a library's work function once the profiler has seen it loaded.
func loadLate(t *testing.T, library string) (*rig.Recorder, rig.Figures) {
	program := workload.Start(t, "loader", 0, 1, workload.Path(t, library))
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	r.Settle()
	program.Step()
	return r, r.Take()
}

//test:arm64
func TestUSDTOfALibraryThatIsLoadedLaterReplacesTheUprobes(t *testing.T) {
	_, heap := loadLate(t, "libannouncer.so")
	assert.Equal(t, []string{"usdt"}, heap.Sources())
	assert.Equal(t, map[string]int{"in_registers": 1000, "as_constants": 600, "in_parts": 250}, heap.ByLeaf("alloc_space"))
	assert.Equal(t, map[string]int{"in_registers": 10, "in_parts": 5}, heap.ByLeaf("inuse_objects"))
	assert.Equal(t, 1850, heap.Under("alloc_space", "work", "main"))
}

func TestUSDTThatCannotBeDecodedLeavesTheUprobes(t *testing.T) {
	r, heap := loadLate(t, "libundecodable.so")
	assert.Equal(t, []string{"uprobe"}, heap.Sources())
	assert.Equal(t, 180, heap.ByLeaf("alloc_space")["work"])
	assert.EqualValues(t, 1, heap.Health.FailedAttachments["usdt_refused"])
	warnings := r.Logs.FilterMessageSnippet("Cannot use the USDT").All()
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].ContextMap()["error"], "8@size(%rip)")
}

func TestUSDTIsUsedOnlyIfTheSourceAllows(t *testing.T) {
	for source, want := range map[string][2][]string{
		config.SourceUprobe: {{"uprobe"}, {"uprobe"}}, config.SourceUSDT: {{"usdt"}, nil}, config.SourceGo: {},
	} {
		with, without := rig.Preloaded(t, 1, "heap-glibc", "hoard", 7), workload.Start(t, "heap-glibc", "hoard", 7)
		r := rig.Start(t, rig.ExactHeap, rig.PIDs(with, without), rig.FromSource(source))
		for i, program := range []*workload.Program{with, without} {
			program.Finish()
			heap := r.Take().Of(program.PID)
			assert.Equal(t, want[i], heap.Sources(), source)
			assert.Equal(t, 7*len(want[i]), heap.ByLeaf("alloc_objects")["kept"], source)
		}
	}
}

func TestUSDTNeedsNoIncludeRuleAndLeavesBystandersAlone(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	workload.Start(t, "heap-glibc", "hoard", 1)
	r := rig.Start(t, rig.ExactHeap)
	assert.Zero(t, r.Take().Health.OpenFiles)

	program := rig.Preloaded(t, 1, "preloaded", "pairs", 10)
	for deadline := time.Now().Add(rig.Patience); ; time.Sleep(100 * time.Millisecond) {
		program.Step()
		if heap := r.Take(); heap.Under("alloc_objects", "pairs") > 0 {
			assert.Equal(t, []string{"usdt"}, heap.Sources())
			return
		}
		require.True(t, time.Now().Before(deadline), "the process was never found")
	}
}
