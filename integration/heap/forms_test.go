package heap_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// checkForms runs a scenario that keeps some bytes and frees others.
func checkForms(t *testing.T, program, scenario string, kept, freed int) {
	heap := rig.Record(t, workload.Start(t, program, scenario), rig.ExactHeap)
	assert.Equal(t, map[string]int{scenario: kept}, heap.ByLeaf("inuse_space"))
	assert.Equal(t, map[string]int{scenario: kept + freed}, heap.ByLeaf("alloc_space"))
}

func TestMimallocIsFoundWithOnlyItsAlignedFunctions(t *testing.T) {
	checkForms(t, "stand_ins", "aligned_only", 1<<4+1<<6, 1<<5+1<<7)
}

//test:arm64
func TestTcmallocsNewWithAHintOrASizeIsSeen(t *testing.T) {
	checkForms(t, "stand_ins", "hinted", 0b111111<<4, 1<<10)
}
