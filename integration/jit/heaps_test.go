//go:build !vm

package jit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Each step of the workloads keeps stepBytes.
const steps, stepBytes = 12, 8 << 20

// follow returns the last interval, what the program said in it, and whether any had a verdict.
func follow(t *testing.T, program *workload.Program) (f rig.Figures, own float64, hadVerdict bool) {
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program), func(c *rig.Settings) {
		c.Heap.Enabled, c.Heap.Source, c.Leak.Enabled = true, config.SourceGo, true
	})
	for range steps {
		own, f = float64(program.StepInts()[0]), r.Take()
		hadVerdict = hadVerdict || f.Under("leak_space") > 0
	}
	return f, own, hadVerdict
}

func checkVerdict(t *testing.T, f rig.Figures, frame, command string) {
	assert.InDelta(t, (steps-1)*stepBytes, f.Under("leak_space", frame), 2.5*stepBytes)
	assert.Equal(t, f.Under("leak_space"), f.Under("leak_space", frame), "no line is blamed")
	assert.Contains(t, f.Advice(), command)
}

//test:slow
func TestAJavaHeapThatKeepsMoreAndMoreGetsAVerdict(t *testing.T) {
	for name, options := range map[string][]string{
		"11": {"-XX:+UseG1GC"}, "17": {"-XX:+UseSerialGC"}, "21": {"-XX:+UseParallelGC"}, "25": {"-XX:+UseG1GC"},
	} {
		t.Run(name, func(t *testing.T) {
			f, own, _ := follow(t, startJava(t, javaOf(t, name), append(options, "Heaps", "1000", "collects")...))
			checkVerdict(t, f, profile.JavaHeapFrame, "jcmd PID GC.heap_dump")
			assert.InEpsilon(t, own, f.Regions(profile.ManagedKept)[profile.JavaOld], 0.1)
			assert.NotContains(t, f.Advice(), "may be garbage")
		})
	}
}

//test:slow
func TestAHeapInSharedMemoryIsNotTakenForARegionThatFills(t *testing.T) {
	f, _, _ := follow(t, startJava(t, javaOf(t, "25"), "-XX:+UseZGC", "Heaps", "1000", "collects"))
	assert.Greater(t, f.Under("leak_space", profile.JavaHeapFrame), steps/2*stepBytes)
	assert.NotContains(t, f.Advice(), "no leak")
}

func TestALargeJavaHeapGetsItsVerdictFromYoungCollections(t *testing.T) {
	f, _, _ := follow(t, startJava(t, "java", "-XX:+UseG1GC", "-Xms1g", "-Xmn16m", "Heaps", "1000"))
	checkVerdict(t, f, profile.JavaHeapFrame, "may be garbage")
}

func TestAJavaCacheThatTurnsOverLosesItsVerdictAtTheFirstOldCollection(t *testing.T) {
	f, _, _ := follow(t, startJava(t, "java", "-XX:+UseSerialGC", "-Xms64m", "-Xmx64m", "-Xmn8m", "Heaps", "12"))
	assert.Zero(t, f.Under("leak_space"))
	assert.Positive(t, f.Regions(profile.ManagedKept)[profile.JavaOld])
}

//test:slow
func TestAV8HeapThatKeepsMoreAndMoreGetsAVerdict(t *testing.T) {
	forEachNode(t, func(t *testing.T, node string) {
		f, own, _ := follow(t, startNode(t, node, "heaps.js", "1000"))
		checkVerdict(t, f, profile.V8HeapFrame, "--heapsnapshot-signal")
		assert.InEpsilon(t, own, f.Regions(profile.ManagedKept)[profile.V8Old], 0.05)
	})
}

func TestAV8HeapThatTurnsOverGetsNone(t *testing.T) {
	f, own, hadVerdict := follow(t, startNode(t, "node", "heaps.js", "2"))
	assert.False(t, hadVerdict)
	assert.InEpsilon(t, own, f.Regions(profile.ManagedKept)[profile.V8Old], 0.05)
}

func allocations(t *testing.T, java string, budget rig.Option, options ...string) (*rig.Recorder, rig.Figures) {
	program := startJava(t, java, append(options, "Heaps", "1")...)
	r := rig.Start(t, budget, rig.Discovering, rig.PIDs(program), func(c *rig.Settings) {
		// The ring has room for every copy of a stack, however slow the reader is.
		c.Heap.SampleBytes, c.Limits.RingBytes = 64<<10, 256<<20
	})
	r.Take()
	for range steps {
		program.Step()
	}
	return r, r.Take()
}

//test:slow
func TestJavasAllocationsHaveTheirLineAndClass(t *testing.T) {
	forEachJava(t, func(t *testing.T, java string) {
		_, f := allocations(t, java, rig.ExactHeap, "-XX:-ResizeTLAB", "-XX:TLABSize=100k")
		assert.InEpsilon(t, steps*stepBytes, f.Under("alloc_space", "long[]", "Heaps.keep"), 0.15)
		assert.InEpsilon(t, 2*steps*stepBytes, f.Under("alloc_space", "Heaps[]", "Heaps.discard"), 0.15)
		assert.InEpsilon(t, steps*stepBytes/1024, f.Under("alloc_objects", "long[]", "Heaps.keep"), 0.15)
		for _, s := range requireSamplesIn(t, f, "alloc_space", "long[]") {
			require.Equal(t, []string{"long[] :0", "Heaps.keep Heaps.java:10", "Heaps.main Heaps.java:23"}, ownFrames(s))
		}
		assert.Zero(t, f.Under("inuse_space", "long[]")+f.Under("leak_space", "long[]"))
	})
}

func TestAJVMThatAllocatesAroundItsBuffersLosesThoseProbes(t *testing.T) {
	r, f := allocations(t, "java", rig.Budgeted, "-XX:-UseTLAB")
	assert.NotContains(t, f.Sources(), profile.SourceJVM)
	assert.Len(t, r.Logged("takes new buffers", "pid"), 1)
}

func TestWithoutDiscoverJavasAllocationsAreNotProbed(t *testing.T) {
	program := startJava(t, "java", "Heaps", "1")
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	assert.NotContains(t, r.Take().Sources(), profile.SourceJVM)
}
