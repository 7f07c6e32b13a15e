//go:build !vm || arm64

package profiler

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/workload"
)

func TestPreloadServesCxxThatACProgramLoads(t *testing.T) {
	program := preloaded(t, 1, "loader", 0, 0, workload.Path(t, "libthrower.so"))
	r := start(t, exactHeap, pids(program))
	program.Step()
	heap := r.take()
	assert.Equal(t, 1321, heap.byLeaf("alloc_space")["work"])
	assert.Equal(t, 321, heap.byLeaf("inuse_space")["work"])
}

// BenchmarkPreloadPair gives what the library adds to a malloc and a free, as the
// median difference of alternating runs. The control is a second plain process.
func BenchmarkPreloadPair(b *testing.B) {
	const pairs = 2000000
	plain := workload.Start(b, "preloaded", "pairs", pairs)
	others := map[string]*workload.Program{
		"control-ns":  workload.Start(b, "preloaded", "pairs", pairs),
		"added-ns":    preloaded(b, 512<<10, "preloaded", "pairs", pairs),
		"profiled-ns": preloaded(b, 512<<10, "preloaded", "pairs", pairs),
	}
	start(b, exactHeap, pids(others["profiled-ns"]))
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
