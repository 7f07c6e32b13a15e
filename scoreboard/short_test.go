package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shortPart has a case for each way in which a verdict can go wrong.
var shortPart = []string{
	"steady/quiet", "wakes-and-sleeps/busy", "long-bursts/quiet", "written/busy", "large-and-small/busy",
	"spread-4096/quiet", "cxx-vector/quiet", "doubling/busy", "mmap/busy", "go-cgo/quiet",
	"lru-beside-pool/quiet", "full-ttl/busy", "filling-fifo/quiet",
}

// isSettled reports whether waiting longer could change nothing. A leak is settled when its size is
// right and its verdict has stood for a while, so a slow machine only makes the test take longer.
func isSettled(o outcome) bool {
	const standsFor = 9 * time.Second
	failed := o.wrongCause != "" || o.falseAlarm != "" || o.lapses > 0
	return failed || o.found && !o.sizeIsOff() && o.watched >= o.verdictAfter+standsFor
}

//test:slow
func TestTheShortPartOfTheScoreboard(t *testing.T) {
	require.Zero(t, os.Geteuid(), "this test needs root")
	tool := filepath.Join(t.TempDir(), "ebpfprof")
	log, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", tool, "../cmd/ebpfprof").CombinedOutput()
	require.NoError(t, err, "%s", log)

	cases, err := loadCases(os.DirFS("cases"))
	require.NoError(t, err)
	var trials []trial
	for _, name := range shortPart {
		name, mode, _ := strings.Cut(name, "/")
		i := slices.IndexFunc(cases, func(c *Case) bool { return c.Name == name })
		require.NotEqual(t, -1, i, name)
		trials = append(trials, trial{cases[i], mode, 1})
	}

	patient := scaledDown()
	patient.leakingRun = 3 * time.Minute
	r, err := newRunner("..", tool, t.ArtifactDir(), patient)
	require.NoError(t, err)
	r.enough = isSettled
	require.NoError(t, r.build(t.Context(), trials))

	for _, done := range r.executeAll(t.Context(), trials, func(result) {}) {
		t.Run(done.String(), func(t *testing.T) {
			want := "no alarm"
			if done.leaks() {
				want = "found"
			}
			assert.Equal(t, want, done.summary(), "sizes are %.2f of the truth after %v", done.sizeRatio, done.watched)
			if done.mode == busy {
				assert.Contains(t, done.sources, "windows")
			}
		})
	}
}
