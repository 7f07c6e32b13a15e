package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

type reportedLeak struct {
	Bytes, Goroutines float64
	Frames            []struct{ Function string }
}

// leaksByLeaf returns those of the recording's first process.
func leaksByLeaf(t *testing.T, c *tool) map[string]reportedLeak {
	var document struct {
		Processes []struct{ Leaks []reportedLeak }
	}
	text := output(t, toolBinary, "report", c.recording(), "--format", "json")
	require.NoError(t, json.Unmarshal([]byte(text), &document))
	leaks := map[string]reportedLeak{}
	for _, leak := range document.Processes[0].Leaks {
		require.NotEmpty(t, leak.Frames, text)
		leaks[leak.Frames[0].Function] = leak
	}
	return leaks
}

func TestRecordFindsTheLeaksOfBothHeapsOfACgoProgram(t *testing.T) {
	c := recordSteps(t, workload.Start(t, "cgoheap"), 10, "--leaks", "--exact")
	leaks := leaksByLeaf(t, c)
	assert.InEpsilon(t, 10<<20, leaks["leak_c"].Bytes, 0.25)
	assert.InEpsilon(t, 20<<20, leaks["main.leakGo"].Bytes, 0.25)

	c = recordSteps(t, workload.Start(t, "cgoheap"), 2, "--heap", "--exact", "--discover=false")
	assert.Contains(t, summary(t, &c.stdout), "main.leakGo")
	assert.NotContains(t, summary(t, &c.stdout), "leak_c")
}

func TestRecordSaysHowManyGoroutinesPileUpAndWhere(t *testing.T) {
	cmd := workload.Command(t, "goheap-stripped", t.TempDir()+"/profile")
	cmd.Env = []string{"ABANDON=100"}
	c := recordSteps(t, workload.StartCommand(t, cmd), 10, "--leaks")
	assert.Regexp(t, `Goroutines pile up: 1[01]00 .* take \S+ MiB.* go statement in main.abandon at \S+main.go:\d+`, summary(t, &c.stdout))
	assert.InDelta(t, 1050, leaksByLeaf(t, c)["main.abandon"].Goroutines, 50)
}

func TestRecordNamesAStrippedLibraryAsTheOwnerOfItsArenas(t *testing.T) {
	c := recordSteps(t, workload.Start(t, "addon-stripped"), 12, "--leaks")
	assert.Regexp(t, `The library libaddon-stripped.so owns \S+ MiB of leaking mappings`, summary(t, &c.stdout))
}
