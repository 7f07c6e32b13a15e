package engine

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// The program checks the function's result. Without the guard, that is wrong on Linux 6.1 and 6.12.
func TestAFunctionThatBeginsWithAVectorInstructionIsCountedAndUnharmed(t *testing.T) {
	got := record(t, workload.Start(t, "calls", "vectors"), symbols("", "^vector_or$")).calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"vector_or": 3}, got.counts())
	assert.Equal(t, got.counts(), got.timed())
}
