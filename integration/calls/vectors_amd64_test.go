package calls_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// The program checks the function's result. Without the guard, that is wrong on Linux 6.1 and 6.12.
func TestAFunctionThatBeginsWithAVectorInstructionIsCountedAndUnharmed(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "vectors"), rig.Symbols("", "^vector_or$")).Calls(profile.GroupFunctions)
	assert.Equal(t, map[string]int{"vector_or": 3}, got.Counts())
	assert.Equal(t, got.Counts(), got.Timed())
}
