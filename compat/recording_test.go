package compat

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func recordingOf(release string) string { return filepath.Join(release, "recording.jsonl.gz") }

// report runs today's report on a release's recording, which it must read without a warning.
func report(t *testing.T, release string, args ...string) string {
	t.Helper()
	stdout, stderr := runTool(t, append([]string{"report", recordingOf(release)}, args...)...)
	assert.Empty(t, stderr)
	return stdout
}

// readReports returns the folded stacks of reports.txt, by the arguments that gave them.
func readReports(t *testing.T, release string) map[string][]string {
	stacks, args := map[string][]string{}, ""
	for _, line := range readLines(t, release, "reports.txt") {
		if rest, ok := strings.CutPrefix(line, "$ "); ok {
			args = rest
		} else {
			stacks[args] = append(stacks[args], line)
		}
	}
	return stacks
}

func TestAReleasedRecordingGivesTheSameStacksAndTotals(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		for args, want := range readReports(t, release) {
			t.Run(args, func(t *testing.T) {
				words := strings.Fields("--format folded " + strings.ReplaceAll(args, "RECORDING", recordingOf(release)))
				got := strings.Split(strings.TrimSpace(report(t, release, words...)), "\n")
				slices.Sort(want)
				slices.Sort(got)
				assert.Equal(t, want, got)
			})
		}
	})
}

func TestAReleasedRecordingGivesTheSameCalls(t *testing.T) {
	// The widths of the columns may change.
	squeeze := func(line string) string { return strings.Join(strings.Fields(line), " ") }
	forEachRelease(t, func(t *testing.T, release string) {
		var rows []string
		for line := range strings.Lines(report(t, release, "--top", "0")) {
			rows = append(rows, squeeze(line))
		}
		for _, row := range readLines(t, release, "calls.txt") {
			assert.True(t, slices.Contains(rows, squeeze(row)), "the report lacks the row %q", row)
		}
	})
}

func TestAReleasedRecordingGivesTheSameTrace(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		require.JSONEq(t, readFile(t, release, "trace.json"), report(t, release, "--format", "trace"))
	})
}
