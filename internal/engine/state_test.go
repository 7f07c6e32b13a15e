package engine_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/engine"
)

// testdata has a state of each version, as a release wrote it. None may be changed.
func savedState(t *testing.T) string {
	saved, err := os.ReadFile("testdata/state-1.json")
	require.NoError(t, err)
	return string(saved)
}

func TestAStateOfVersion1Opens(t *testing.T) {
	s, err := engine.ParseState([]byte(savedState(t)))
	require.NoError(t, err)
	require.Len(t, s.Processes, 1)
	p := s.Processes[0]
	assert.True(t, p.Readings.Trend(1<<20).Growing)
	require.Len(t, p.Findings, 1)
	assert.Equal(t, "keep_large_block", p.Findings[0].Sample.Stack[0].Lines[0].Function)
	assert.Greater(t, p.Findings[0].Sample.Value, int64(1<<20))
	assert.Positive(t, p.Findings[0].Blocks)
	assert.False(t, p.Findings[0].MeasuredAt.IsZero())
}

func TestADamagedStateIsRefusedWithTheCause(t *testing.T) {
	saved := savedState(t)
	for damaged, cause := range map[string]string{
		saved[:len(saved)/2]: "unexpected end", "": "unexpected end", "{}": "no version", `{"Version": 2, "Processes": 7}`: "version 2",
		strings.Replace(saved, `"Stack":[`, `"Stack":[null,`, 1):     "makes no sense",
		strings.Replace(saved, `"Recent":[`, `"Recent":[[-1,1],`, 1): "make no sense",
		strings.Replace(saved, `"Kind":"user"`, `"Kind":"other"`, 1): "makes no sense",
	} {
		_, err := engine.ParseState([]byte(damaged))
		assert.ErrorContains(t, err, cause)
	}
}
