package stacks_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// ownChain returns the functions of a stack that are in chains.c.
func ownChain(s profile.Sample) string {
	var names []string
	for _, frame := range s.Stack {
		for _, line := range frame.Lines {
			if filepath.Base(line.File) == "chains.c" {
				names = append(names, line.Function)
			}
		}
	}
	return strings.Join(names, " ")
}

// run profiles a new program from its first checkpoint to its last.
func run(t *testing.T, r *rig.Recorder, name string, args ...any) rig.Figures {
	t.Helper()
	program := workload.Start(t, name, args...)
	r.Settle()
	r.Take()
	program.Finish()
	return r.Take().Of(program.PID)
}

//test:arm64
//test:slow
//test:timed
func TestKnownCallChainsComeOutExactly(t *testing.T) {
	chains := map[string]string{
		"plain":              "leaf inner inlined plain main",
		"large_frames":       "leaf " + strings.Repeat("wide ", 8) + "large_frames main",
		"variable_frame":     "leaf inner variable_frame main",
		"ends_in_call":       "leaf never_returns ends_in_call main",
		"in_handler":         "leaf handler interrupted in_handler main",
		"on_alternate_stack": "leaf handler interrupted on_alternate_stack main",
		"in_thread":          "leaf inner thread_main",
	}
	builds := []string{"gcc-O2", "clang-O2", "gcc-O0", "clang-O0", "fixed", "static"}[:rig.Sized(6, 2)]
	for _, build := range builds {
		workload.Path(t, "chains-"+build)
	}
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.OwnChildren)
	for _, build := range builds {
		for scenario, want := range chains {
			t.Run(build+"/"+scenario, func(t *testing.T) {
				f := run(t, r, "chains-"+build, scenario, rig.Sized(40, 150))
				assert.Equal(t, 100, f.Under("alloc_objects", "leaf"))
				assert.Positive(t, f.Under("samples", "leaf"))
				for _, s := range append(f.Samples("samples"), f.Samples("alloc_objects")...) {
					if names := rig.Functions(s); slices.Contains(names, "leaf") {
						assert.Equal(t, want, ownChain(s))
						assert.NotContains(t, names[len(names)-1], "truncated", names)
					}
				}
			})
		}
	}
}

func TestAnAllocationIsNamedByItsLine(t *testing.T) {
	source, err := os.ReadFile(workload.Path(t, "chains.c"))
	require.NoError(t, err)
	before, _, _ := strings.Cut(string(source), "/* allocates */")

	samples := rig.Record(t, workload.Start(t, "chains-gcc-O2", "plain", 0), rig.ExactHeap).Samples("alloc_objects")
	require.Len(t, samples, 1)
	leaf := samples[0].Stack[0]
	assert.Equal(t, strings.Count(before, "\n")+1, leaf.Lines[0].Line)
	assert.Len(t, leaf.Mapping.GNUBuildID, 40)
	assert.True(t, leaf.Mapping.Start <= leaf.Address && leaf.Address < leaf.Mapping.Limit)
}

//test:arm64
//test:slow
//test:timed
func TestSamplesInAwkwardPlacesReachMain(t *testing.T) {
	workload.Path(t, "chains-gcc-O2")
	workload.Path(t, "chains-clang-O2")
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.OwnChildren, rig.LargeRing)
	for _, build := range []string{"gcc-O2", "clang-O2"} {
		for scenario, place := range map[string]string{
			"in_vdso":   "[vdso]",
			"in_plt":    "@plt",
			"in_kernel": rig.ByArchitecture("syscall_64", "el0_svc"),
			"in_vfork":  "vfork",
			"in_malloc": "uprobe", // Where a return probe has replaced a return address.
			"in_valloc": "uprobe", // Where the probed instruction is a push of one byte.
		} {
			t.Run(build+"/"+scenario, func(t *testing.T) {
				isInPlace := func(s profile.Sample) bool {
					return slices.Contains(rig.Functions(s), scenario) && slices.ContainsFunc(s.Stack, func(f *profile.Frame) bool {
						return strings.Contains(f.Lines[len(f.Lines)-1].Function, place) || f.Mapping != nil && f.Mapping.Path == place
					})
				}
				// Few samples land in a stub of one instruction, so a run may have none.
				var f rig.Figures
				for runs := 0; !slices.ContainsFunc(f.Samples("samples"), isInPlace); runs++ {
					require.Less(t, runs, 10, "no sample in %s: %v", place, f.ByLeaf("samples"))
					f = run(t, r, "chains-"+build, scenario, rig.Sized(400, 1000))
				}
				// While the kernel rewrites a thread's registers, they can be at odds for an instant.
				stacks, _ := f.Cut("samples")
				assert.GreaterOrEqual(t, f.Under("samples", "main"), f.Under("samples")*99/100, stacks)
			})
		}
	}
}

func TestACutStackIsMarkedAndCounted(t *testing.T) {
	t.Run("depth", func(t *testing.T) {
		f := rig.Record(t, workload.Start(t, "chains-gcc-O2", "too_deep", 100), rig.ExactHeap, rig.WithCPU, rig.UserStacksOnly)
		assert.Equal(t, 100, f.Under("alloc_objects", "leaf", "[truncated: depth_limit]"))
		assert.Positive(t, f.Under("samples", "leaf", "[truncated: depth_limit]"))
		assert.Len(t, f.Samples("alloc_objects"), 1)
		assert.Len(t, f.Samples("alloc_objects")[0].Stack, 256+1)
		assert.Greater(t, f.Health.IncompleteStacks["depth_limit"], int64(100))
	})
	t.Run("bytes", func(t *testing.T) {
		f := rig.Record(t, workload.Start(t, "chains-gcc-O2", "large_frames", 100), rig.WithCPU, func(c *rig.Settings) { c.Limits.StackBytes = 8192 })
		assert.Positive(t, f.Under("samples", "leaf", "[truncated: stack_not_copied]"))
		assert.Positive(t, f.Health.IncompleteStacks["stack_not_copied"])
	})
}

func TestHeapEventsCopyNoStackOnceTheRulesAreCached(t *testing.T) {
	program := workload.Start(t, "growth", "steady")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	cold := r.Take().Health
	program.Step()
	warm := r.Take()
	assert.Positive(t, cold.CopiedStacks["heap"])
	assert.Equal(t, cold.CopiedStacks, warm.Health.CopiedStacks)
	assert.Equal(t, 10, warm.Under("alloc_objects", "steady", "main"))
}

func TestALibraryThatTakesAnothersAddressKeepsItsOwnNames(t *testing.T) {
	a, b := workload.Path(t, "libplugin-a.so"), workload.Path(t, "libplugin-b.so")
	t.Run("promptly", func(t *testing.T) {
		program := workload.Start(t, "loader", 100, 1, a, b, a)
		r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.PIDs(program))
		for range 6 {
			program.Step()
			r.Settle()
		}
		require.Equal(t, "1", program.Step(), "the libraries are at one address")
		f := r.Take()
		assert.Equal(t, 100*256, f.Under("inuse_space", "work_a", "work", "main"))
		assert.Equal(t, 50*512, f.Under("inuse_space", "work_b", "work", "main"))
		assert.Positive(t, f.Under("samples", "work_a", "main"))
		assert.Positive(t, f.Under("samples", "work_b", "main"))
	})
	// The kernel then walks the second library's frames by the first one's rules.
	t.Run("before the collector hears of it", func(t *testing.T) {
		program := workload.Start(t, "loader", 0, 1, a, b)
		r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
		program.Step()
		program.Step()
		r.Stalled(func() {
			program.Step()
			program.Step()
		})
		f := r.Take()
		assert.Equal(t, 50*256, f.ByLeaf("inuse_space")["work_a"])
		assert.Equal(t, 50*512, f.ByLeaf("inuse_space")["work_b"])
		for _, s := range f.Samples("inuse_space") {
			if names := rig.Functions(s); names[0] == "work_b" {
				assert.Contains(t, []string{"work", "[truncated: code_replaced]", "[truncated: stack_not_copied]"}, names[1])
			}
		}
	})
}

// The kernel walks the stacks of malloc by cached rules. Meanwhile those of mmap are all copied, because
// of its return probe, and each teaches the kernel the same rules again. The two clash most often in a virtual machine.
func TestTeachingRulesDoesNotDisturbTheWalksThatUseThem(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "mappings_while_busy", 256)
	withMmap := func(c *rig.Settings) { c.Heap.Mmap = true }
	r := rig.Start(t, rig.ExactHeap, withMmap, rig.WatchMemory(config.StacksIfIncluded), rig.LargeRing, rig.PIDs(program))
	for range 10 {
		program.Step()
		f := r.Take()
		require.Equal(t, 5000, f.Under("alloc_objects", "mappings_while_busy", "main", "_start"), "%v", f.Health)
	}
}
