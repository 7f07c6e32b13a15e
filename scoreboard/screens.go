package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
)

// screens returns what someone sees first of a recording: the first 15 lines of report, and the findings
// with which record ends on a terminal of 80 by 24.
func (e *execution) screens(ctx context.Context) ([]string, error) {
	text, err := exec.CommandContext(ctx, e.tool, "report", e.recording()).Output()
	if err != nil {
		return nil, fmt.Errorf("run report: %w", err)
	}
	lines := strings.Split(string(text), "\n")
	file, err := os.Open(e.recording())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	recording := report.NewRecording()
	_, err = input.Read(file, recording)
	last := summary.Of(recording.Findings(), &summary.Sources{}, time.Now()).Lines(summary.Screen{Columns: 80, Rows: 24}.Less(summary.RowsAfterRecord))
	return []string{strings.Join(lines[:min(len(lines), 15)], "\n"), strings.Join(last, "\n")}, err
}

// isShown reports whether a screen has every cause of a case, or its advice. lacksLine is that of the outcome.
func (c *Case) isShown(screen string, lacksLine bool) bool {
	screen = strings.Join(strings.Fields(screen), " ")
	if lacksLine {
		return strings.Contains(screen, "held by") || strings.Contains(screen, "lost:")
	}
	return (c.Advice == nil || c.Advice.MatchString(screen)) && !slices.ContainsFunc(c.Causes, func(p framePattern) bool { return !p.words.MatchString(screen) })
}
