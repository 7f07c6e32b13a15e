//go:build !vm || arm64

package sources_test

import (
	"os"
	"path/filepath"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// goProgram is a build of the goheap workload.
type goProgram struct {
	*workload.Program
	profilePath string
}

func startGo(t *testing.T, build, debug string) goProgram {
	path := filepath.Join(t.TempDir(), "heap.pprof")
	cmd := workload.Command(t, "goheap-"+build, path)
	cmd.Env = append(os.Environ(), "GODEBUG="+debug)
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

//test:slow
//test:timed
func TestGoHeapsMatchTheProgramsOwnProfile(t *testing.T) {
	for _, build := range []string{"plain", "stripped", "pie", "cgo", "1.27"}[:rig.Sized(5, 4)] {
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
