//go:build !vm || arm64

package sources_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// goProgram is a build of the goheap workload.
type goProgram struct {
	*workload.Program
	profilePath string
}

func startGo(t *testing.T, build, debug string, environment ...string) goProgram {
	path := filepath.Join(t.TempDir(), "heap.pprof")
	cmd := workload.Command(t, "goheap-"+build, path)
	cmd.Env = slices.Concat(os.Environ(), environment, []string{"GODEBUG=" + debug})
	return goProgram{workload.StartCommand(t, cmd), path}
}

// own returns the program's own profile, by sample type and by each function of a stack.
func (p goProgram) own(t *testing.T) map[[2]string]int {
	data, err := os.ReadFile(p.profilePath)
	require.NoError(t, err)
	parsed, err := pprof.ParseData(data)
	require.NoError(t, err)
	sums := map[[2]string]int{}
	for _, s := range parsed.Sample {
		for _, location := range s.Location {
			for _, line := range location.Line {
				for i, sampleType := range parsed.SampleType {
					sums[[2]string{sampleType.Type, line.Function.Name}] += int(s.Value[i])
				}
			}
		}
	}
	return sums
}

// goBuilds returns every kind of build of the project's own release and of Debian's, and one of the
// others. The arm64 machine has only the first four.
func goBuilds() []string {
	kinds := []string{"plain", "stripped", "pie", "cgo"}
	builds := slices.Clone(kinds)
	kinds = append(kinds, "hardened")
	for _, release := range workload.GoReleases() {
		for _, kind := range kinds {
			if kind == "plain" || release == "1.19" || workload.WantsEveryGoRelease() {
				builds = append(builds, release+"-"+kind)
			}
		}
	}
	return builds[:rig.Sized(len(builds), 4)]
}

//test:slow
//test:timed
func TestGoHeapsMatchTheProgramsOwnProfile(t *testing.T) {
	for _, build := range goBuilds() {
		t.Run(build, func(t *testing.T) {
			program := startGo(t, build, "")
			before := program.own(t)
			r := rig.Start(t, rig.ExactHeap, rig.PIDs(program.Program))
			program.Step()
			program.Step()
			heap, after := r.Take(), program.own(t)
			require.Equal(t, []string{"go"}, heap.Sources())
			for _, sampleType := range []string{"alloc_space", "alloc_objects", "inuse_space", "inuse_objects"} {
				for _, function := range []string{"main.leak", "main.refill", "main.block"} {
					key := [2]string{sampleType, function}
					want := after[key]
					if sampleType[0] == 'a' {
						want -= before[key]
					}
					got := heap.Under(sampleType, function)
					assert.InDelta(t, want, got, 0.05*float64(want), key)
					t.Log(key, want, got)
				}
			}
			var stacks [][]string
			for _, s := range heap.Samples("inuse_space") {
				stacks = append(stacks, rig.Functions(s))
			}
			assert.Contains(t, stacks, []string{"main.block", "main.leak", "main.main", "runtime.main", "runtime.goexit"})
			deep := append(slices.Repeat([]string{"main.descend"}, 50), "main.main", "runtime.main", "runtime.goexit")
			if build >= "1.19" && build < "1.23" {
				deep = append(deep[:32], "[truncated: depth_limit]")
			}
			assert.Contains(t, stacks, deep)
			assert.Zero(t, r.Take().Under("alloc_space", "main.block"), "nothing was allocated in this interval")
		})
	}
}

func TestGoLeakIsToldFromACacheAndFromGarbage(t *testing.T) {
	program := startGo(t, "stripped", "memprofilerate=16384")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program.Program), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	assert.Zero(t, r.Take().Under("leak_space"))
	var heap rig.Figures
	for range 6 {
		program.Step()
		heap = r.Take()
	}
	// What was in use an interval ago is old: six steps, and some 2,700 samples.
	assert.InEpsilon(t, 6*8<<20, heap.Under("leak_space", "main.leak"), 0.15)
	assert.Positive(t, heap.Under("inuse_space", "main.refill"))
	assert.Zero(t, heap.Under("leak_space", "main.refill"))
	assert.Zero(t, heap.Under("leak_space", "main.churn"))
}

func TestAGoProgramKeepsItsVerdictsWhenItEnds(t *testing.T) {
	program := startGo(t, "stripped", "memprofilerate=16384,adaptivestackstart=0", "ABANDON=100")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program.Program), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	var alive rig.Figures
	for range 7 {
		program.Step()
		alive = r.Take()
	}
	require.Positive(t, alive.Under("leak_space", "main.leak"))
	program.Exit()
	ended := r.Take()
	assert.GreaterOrEqual(t, ended.Under("leak_space", "main.leak"), alive.Under("leak_space", "main.leak"))
	assert.Equal(t, 7*100, ended.Under("leak_objects", profile.GoroutinesFrame, "main.abandon"))
	assert.Zero(t, ended.Under("alloc_space"))
	assert.Empty(t, r.Take().Processes)
}

//test:slow
//test:timed
func TestGoroutinesThatPileUpAreALeakOfTheirGoStatement(t *testing.T) {
	for _, build := range goBuilds() {
		t.Run(build, func(t *testing.T) { checkGoroutines(t, build) })
	}
}

//test:arm64
func TestGoroutinesAreCountedWithoutHeapSampling(t *testing.T) {
	checkGoroutines(t, "pie", "memprofilerate=0")
}

func checkGoroutines(t *testing.T, build string, debug ...string) {
	program := startGo(t, build, strings.Join(append(debug, "adaptivestackstart=0"), ","), "ABANDON=100")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program.Program), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
	var heap rig.Figures
	for range 6 {
		program.Step()
		heap = r.Take()
	}
	// Those of the last step are not old yet. The pool's 200 are replaced, and are no leak.
	assert.Equal(t, 6*100, heap.Under("leak_objects", profile.GoroutinesFrame))
	assert.Equal(t, 6*100, heap.Under("leak_objects", profile.GoroutinesFrame, "main.abandon"))
	assert.Equal(t, 6*100*2048, heap.Under("leak_space", profile.GoroutinesFrame))
	assert.Zero(t, heap.Under("inuse_space", profile.GoroutinesFrame))
	assert.Equal(t, 1, r.Logs.FilterMessage("Goroutines pile up in a process").Len())
}

func TestGoSizeFiltersApply(t *testing.T) {
	program := startGo(t, "stripped", "memprofilerate=1")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program.Program), func(c *rig.Settings) { c.Heap.MinSize, c.Heap.MaxSize = 4096, 4096 })
	program.Step()
	assert.Equal(t, 2048*4096, r.Take().Under("alloc_space", "main.block"))
}

func TestGoWithoutSamplingIsExplainedOnceAndNeverEmpty(t *testing.T) {
	// The linker turns sampling off in gospin, which has no use for it.
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(workload.Start(t, "gospin", 1), workload.Start(t, "gospin", 1)))
	r.Take()
	heap := r.Take()
	assert.Empty(t, heap.Processes)
	assert.Equal(t, map[string]int64{"go_sampling_off": 2}, heap.Health.FailedAttachments)
	assert.Equal(t, 1, r.Logs.FilterMessage("No heap profile for a Go program").Len())
}

//test:arm64
func TestGoNeedsNoIncludeRule(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	program := startGo(t, "pie", "memprofilerate=1")
	// The limit leaves out what the runtime allocates if a collection starts within leak.
	r := rig.Start(t, rig.ExactHeap, func(c *rig.Settings) { c.Heap.MinSize = 4096 })
	program.Step()
	heap := r.Take().Of(program.PID)
	assert.Equal(t, 2048*4096, heap.Under("alloc_space", "main.leak"))
	assert.Equal(t, 2*2048*4096, heap.Under("inuse_space", "main.leak"))
}
