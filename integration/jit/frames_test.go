//go:build !vm

package jit_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func largeBlocks(c *rig.Settings) {
	rig.ExactHeap(c)
	c.Heap.MinSize = 16 << 10
}

// Node gives some of its own functions other names than their source does.
var nameInNode = regexp.MustCompile(`(^|;)[^ ;]+ node:`)

// checkChain holds the callers of probe, in the samples of one of its actions, against the runtime's own stack trace.
// class comes before the name of each function.
func checkChain(t *testing.T, f rig.Figures, class, sampleType, action, trace string) {
	t.Helper()
	var right, all int64
	var wrong []string
	for _, s := range requireSamplesIn(t, f, sampleType, class+action) {
		frames, names := ownFrames(s), rig.Functions(s)
		callers := strings.Join(frames[1+slices.IndexFunc(frames, func(f string) bool { return strings.HasPrefix(f, class+"probe ") }):], ";")
		if all += s.Value; nameInNode.ReplaceAllString(callers, "$1") == nameInNode.ReplaceAllString(trace, "$1") && !strings.Contains(names[len(names)-1], "truncated") {
			right += s.Value
		} else {
			wrong = append(frames, names[0], names[len(names)-1])
		}
	}
	// A CPU sample can meet a frame that is half made.
	if sampleType == "samples" && right >= all-2-all/20 {
		return
	}
	assert.Equal(t, all, right, "%s: %q\nis not %q", sampleType, wrong, trace)
}

func checkChains(t *testing.T, program *workload.Program, class string) {
	r := rig.Start(t, largeBlocks, rig.WithCPU, rig.BlockedTime, rig.PIDs(program))
	for trace := program.Step(); trace != "done"; trace = program.Step() {
		f := r.Take()
		t.Run("", func(t *testing.T) {
			checkChain(t, f, class, "alloc_space", "allocate", trace)
			checkChain(t, f, class, "samples", "spin", trace)
			checkChain(t, f, class, "off_cpu", "nap", trace)
		})
	}
}

func checkBlocked(t *testing.T, program *workload.Program, class string) {
	trace := program.Step()
	r := rig.Start(t, rig.BlockedTime, rig.PIDs(program))
	f := r.Until(50*time.Millisecond, func(f rig.Figures) bool { return f.Under("off_cpu", class+"checkpoint") > 0 })
	checkChain(t, f, class, "off_cpu", "checkpoint", trace)
}

// checkBrief lets the collector read the first five and the last in time. The others are gone by then.
func checkBrief(t *testing.T, program *workload.Program) {
	r := rig.Start(t, largeBlocks, rig.PIDs(program))
	for range 5 {
		program.Step()
		r.Settle()
	}
	r.Stalled(func() { program.Step() })
	number, named := regexp.MustCompile(`Brief(\d+)`), 0
	for _, s := range r.Take().Samples("alloc_space") {
		if found := number.FindStringSubmatch(strings.Join(ownFrames(s), ";")); found != nil && s.Value < 30000 {
			named++
			assert.Equal(t, fmt.Sprint(s.Value), found[1])
		}
	}
	assert.GreaterOrEqual(t, named, 6)
	assert.Less(t, named, 20, "some were gone")
}

//test:slow
//test:timed
func TestJavasFramesEqualItsOwnStackTrace(t *testing.T) {
	forEachJava(t, func(t *testing.T, java string) {
		checkChains(t, startJava(t, java, "-Xbatch", "Frames", "methods", "lambdas", "native", "given_up"), "Frames.")
		checkBlocked(t, startJava(t, java, "Frames", "cold"), "Frames.")
	})
}

//test:slow
//test:timed
func TestNodesFramesEqualItsOwnStackTrace(t *testing.T) {
	forEachNode(t, func(t *testing.T, node string) {
		checkChains(t, startNode(t, node, "frames.js", "methods", "closures", "generators", "givenUp", "native", "fields", "evaluated"), "")
		checkBlocked(t, startNode(t, node, "frames.js", "cold"), "")
	})
}

//test:slow
func TestAClassThatWasUnloadedHasItsOwnNameOrNone(t *testing.T) {
	for _, option := range []string{"-XX:+UsePerfData", "-XX:-UsePerfData"} {
		t.Run(option, func(t *testing.T) { checkBrief(t, startJava(t, "java", option, "Frames", "brief")) })
	}
}

func TestAScriptThatWasCollectedHasItsOwnNameOrNone(t *testing.T) {
	checkBrief(t, startNode(t, "node", "frames.js", "brief"))
}

//test:slow
func TestAVirtualThreadHasItsInnermostFrames(t *testing.T) {
	f := rig.Record(t, startJava(t, javaOf(t, "21"), "Frames", "virtual"), largeBlocks)
	frames := ownFrames(requireSamplesIn(t, f, "alloc_space", "Frames.allocate")[0])
	assert.Contains(t, strings.Join(frames, ";"), "Frames.lambda$onVirtualThread")
	assert.NotContains(t, strings.Join(frames, ";"), "unknown")
}

func TestWithoutRuntimesNodeHasOnlyNativeFrames(t *testing.T) {
	program := startNode(t, "node", "frames.js", "cold")
	r := rig.Start(t, largeBlocks, rig.PIDs(program), func(c *rig.Settings) { c.Runtimes = []string{"python", "jvm"} })
	program.Step()
	samples := r.Take().Samples("alloc_space")
	require.NotEmpty(t, samples)
	for _, s := range samples {
		assert.Empty(t, ownFrames(s))
	}
}
