package python_test

import (
	"fmt"
	"os/exec"
	"slices"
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

var chains = []string{"methods", "generators", "through_c", "compiled", "thread"}

func largeBlocks(c *rig.Settings) {
	rig.ExactHeap(c)
	c.Heap.MinSize = 16 << 10
}

// checkChain holds the callers of probe, in the samples of one of its actions, against Python's own traceback.
func checkChain(t *testing.T, f rig.Figures, sampleType, action, traceback string) {
	t.Helper()
	samples := f.SamplesIn(sampleType, action)
	require.NotEmpty(t, samples, "%s in %s", sampleType, action)
	for _, s := range samples {
		frames := pythonFrames(s)
		probe := slices.IndexFunc(frames, func(f string) bool { return strings.HasPrefix(f, "probe ") })
		require.Equal(t, strings.Split(traceback, ";"), frames[probe+1:], sampleType)
		// A CPU sample can meet a call of the interpreter that has no frame yet.
		names := rig.Functions(s)
		require.NotContains(t, names[slices.Index(names, "probe"):], "_PyEval_EvalFrameDefault")
		require.NotContains(t, names[len(names)-1], "truncated")
	}
}

func checkChains(t *testing.T, cmd *exec.Cmd) {
	program := workload.StartCommand(t, cmd)
	r := rig.Start(t, largeBlocks, rig.WithCPU, rig.BlockedTime, rig.PIDs(program))
	for traceback := program.Step(); traceback != "done"; traceback = program.Step() {
		if traceback == "forked" {
			r.Settle()
			continue
		}
		f := r.Take()
		checkChain(t, f, "alloc_space", "allocate", traceback)
		checkChain(t, f, "samples", "spin", traceback)
		checkChain(t, f, "off_cpu", "nap", traceback)
	}
}

//test:arm64
func TestFramesEqualPythonsOwnTraceback(t *testing.T) {
	checkChains(t, command(t, debian, "frames.py", append(chains, "forked")...))
}

func checkBlocked(t *testing.T, python string) {
	program := start(t, python, "frames.py", "thread")
	traceback := program.Step()
	r := rig.Start(t, rig.BlockedTime, rig.PIDs(program))
	f := r.Until(50*time.Millisecond, func(f rig.Figures) bool { return f.Under("off_cpu", "checkpoint") > 0 })
	checkChain(t, f, "off_cpu", "checkpoint", traceback)
	assert.Positive(t, f.Under("off_cpu", "thread", "<module>"))
}

//test:arm64
func TestThreadsThatWereBlockedFromTheStartHaveTheirFrames(t *testing.T) { checkBlocked(t, debian) }

func TestTheStackOfAMappingHasPythonsFrames(t *testing.T) {
	program := start(t, debian, "frames.py", "through_c")
	r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))
	r.Take()
	traceback := program.Step()
	f := r.Until(100*time.Millisecond, func(f rig.Figures) bool { return f.Under("resident_space", "map_memory") > 0 })
	checkChain(t, f, "resident_space", "map_memory", traceback)
}

func TestADeepStackKeepsItsInnermostFramesAndSaysThatItIsCut(t *testing.T) {
	program := start(t, debian, "frames.py", "deep")
	r := rig.Start(t, largeBlocks, rig.PIDs(program))
	traceback := strings.Split(program.Step(), ";")
	samples := r.Take().SamplesIn("alloc_space", "allocate")
	require.Len(t, samples, 1)
	frames, names := pythonFrames(samples[0]), rig.Functions(samples[0])
	assert.Greater(t, len(frames), 200)
	assert.Equal(t, traceback[:len(frames)-2], frames[2:])
	assert.Equal(t, "[truncated: depth_limit]", names[len(names)-1])
}

func checkBriefCode(t *testing.T, python string) {
	program := start(t, python, "frames.py", "brief_code")
	r := rig.Start(t, largeBlocks, rig.PIDs(program))
	for program.Step() != "done" {
		r.Settle()
	}
	kept, seen := 0, 0
	for _, s := range r.Take().SamplesIn("alloc_space", "brief_code") {
		name, _, _ := strings.Cut(pythonFrames(s)[0], " ")
		if strings.HasPrefix(name, "takes_") || strings.HasPrefix(name, "keeps_") {
			assert.Equal(t, fmt.Sprint(s.Value), name[len("takes_"):])
		}
		if seen++; strings.HasPrefix(name, "keeps_") {
			kept++
		}
	}
	assert.Equal(t, 30, kept, "those that lived until the collector could look")
	assert.Greater(t, seen, 30)
}

func TestCodeThatHasDiedHasItsOwnNameOrNone(t *testing.T) { checkBriefCode(t, debian) }

//test:arm64
func TestAMadeUpInterpreterGetsUnknownFrames(t *testing.T) {
	f := rig.Record(t, workload.Start(t, "fake_python-11"), rig.ExactHeap)
	stacks := map[int64][]string{}
	for _, s := range f.Samples("alloc_space") {
		stacks[s.Value] = rig.Functions(s)
	}
	assert.Equal(t, []string{"_PyEval_EvalFrameDefault", "main"}, stacks[1001][:2])
	assert.Equal(t, []string{"[unknown Python function]", "[truncated: depth_limit]"}, slices.Compact(stacks[1002]))
}

func TestAnUnknownVersionKeepsItsNativeFramesAndSaysSoOnce(t *testing.T) {
	first, second := workload.Start(t, "fake_python-99"), workload.Start(t, "fake_python-99")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(first, second))
	first.Finish()
	second.Finish()
	assert.Equal(t, 2*(1001+1002), r.Take().Under("alloc_space", "_PyEval_EvalFrameDefault", "main"))
	logged := r.Logged("Cannot read the frames", "error")
	require.Len(t, logged, 1)
	assert.Contains(t, logged[0], "Python 3.99")
}

func TestNoRuntimesMeansOnlyNativeFrames(t *testing.T) {
	program := start(t, debian, "frames.py", "methods")
	r := rig.Start(t, largeBlocks, rig.PIDs(program), func(c *rig.Settings) { c.Runtimes = nil })
	program.Step()
	samples := r.Take().SamplesIn("alloc_space", "_PyEval_EvalFrameDefault")
	require.NotEmpty(t, samples)
	for _, s := range samples {
		assert.False(t, slices.ContainsFunc(s.Stack, func(f *profile.Frame) bool { return f.Kind == profile.FramePython }))
	}
}
