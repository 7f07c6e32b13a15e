//go:build !vm || arm64

package sources_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestPreloadServesCxxThatACProgramLoads(t *testing.T) {
	program := rig.Preloaded(t, 1, "loader", 0, 0, workload.Path(t, "libthrower.so"))
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	heap := r.Take()
	assert.Equal(t, 1321, heap.ByLeaf("alloc_space")["work"])
	assert.Equal(t, 321, heap.ByLeaf("inuse_space")["work"])
}

// The library refuses unsetRate, and keeps its own.
const unsetRate = 0

func TestPreloadThinsBriefBlocksUntilOneStays(t *testing.T) {
	const rounds, size, coarse = 40000, 256 << 10, 4 << 20
	fine := int(math.Round(size / -math.Expm1(-0.5)))
	program := rig.Preloaded(t, unsetRate, "preloaded", "turncoat", rounds)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), rig.LargeRing)
	program.Step()
	dropped := r.Take()
	// Unthinned, there would be six times as many. The bounds are over five standard errors.
	assert.Less(t, int(dropped.Health.Stacks["heap"]), rounds*size/fine/2)
	assert.InEpsilon(t, rounds*size, dropped.Under("alloc_space", "turns"), 0.1)
	assert.Zero(t, dropped.Under("inuse_space", "turns"))

	program.Step()
	kept := r.Take()
	assert.Empty(t, kept.Lost())
	assert.InEpsilon(t, rounds/20*size, kept.Under("inuse_space", "turns"), 0.15)
	// Only the first can be coarse, so the number of samples tells the bytes.
	samples := int(kept.Health.Stacks["heap"] - dropped.Health.Stacks["heap"])
	assert.InDelta(t, samples*fine, kept.Under("inuse_space", "turns"), coarse)
}

func TestPreloadHoldsAFloodToItsPaceWithoutBias(t *testing.T) {
	rounds := rig.Sized(3000000, 300000)
	program := rig.Preloaded(t, unsetRate, "preloaded", "flood", rounds)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), rig.LargeRing)
	began := time.Now()
	program.Step()
	seconds, heap := time.Since(began).Seconds(), r.Take()
	samples, allocated := float64(heap.Health.Stacks["heap"]), heap.ByLeaf("alloc_space")
	t.Logf("%.0f samples in %.1f s: %v", samples, seconds, allocated)
	// Unpaced, there would be one for each nine rounds. None stands for more than 32 MiB.
	assert.Less(t, samples, 2000*(seconds+2.5)+float64(rounds*60000)/(32<<20))
	assert.InEpsilon(t, rounds*50000, allocated["drops_large"], 0.15)
	assert.InEpsilon(t, rounds*10000, allocated["drops_medium"], 0.3)
	assert.Empty(t, heap.Lost())
}

// BenchmarkPreloadPair gives what the library adds to a malloc and a free, as the
// median difference of alternating runs. The control is a second plain process.
func BenchmarkPreloadPair(b *testing.B) {
	const pairs = 2000000
	plain := workload.Start(b, "preloaded", "pairs", pairs)
	others := map[string]*workload.Program{
		"control-ns":  workload.Start(b, "preloaded", "pairs", pairs),
		"added-ns":    rig.Preloaded(b, 512<<10, "preloaded", "pairs", pairs),
		"profiled-ns": rig.Preloaded(b, 512<<10, "preloaded", "pairs", pairs),
	}
	rig.Start(b, rig.ExactHeap, rig.PIDs(others["profiled-ns"]))
	results := map[string][]float64{}
	for b.Loop() {
		for unit, other := range others {
			base := float64(plain.StepInts()[0]) / pairs
			results["plain-ns"] = append(results["plain-ns"], base)
			results[unit] = append(results[unit], float64(other.StepInts()[0])/pairs-base)
		}
	}
	for unit, values := range results {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit+"/pair")
	}
}
