package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pprof "github.com/google/pprof/profile"
	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// An interval is what the product said at one time.
type interval struct {
	end time.Time
	// sources says how heaps were measured, as in uprobe or windows.
	sources []string
	// byScan is the leaks that only a scan has found. They have a type and a holder, and those of Python may have a stack.
	byScan []stack
	leaks  []stack
}

// A stack is a reported leak. Its frames are leaf first.
type stack struct {
	frames []frame
	bytes  int64
	// evidence has what a scan says of it: its state, type and holder. If isTypeOnly is set, its frames are only the path to it.
	evidence   string
	isTypeOnly bool
}

// A frame's file is the executable or library that has its code.
type frame struct {
	function, file string
	line           int64
}

// String returns the first few frames.
func (s stack) String() string {
	var names []string
	for _, f := range s.frames[:min(len(s.frames), 3)] {
		function, _, _ := strings.Cut(f.function, "(")
		names = append(names, cmp.Or(function, f.file, "?"))
	}
	return strings.Join(names, " < ")
}

// readIntervals returns a recording's intervals in order. It may still be being written.
func readIntervals(recording io.Reader) ([]interval, error) {
	parts := intervalSink{}
	if _, err := input.Read(recording, parts); err != nil && !errors.As(err, new(input.NoRecordingError)) {
		return nil, fmt.Errorf("read the recording: %w", err)
	}
	var intervals []interval
	for _, end := range slices.Sorted(maps.Keys(parts)) {
		leaks, err := parts[end].Profile("leak_space", "mmap_leak_space")
		if err != nil {
			return nil, err
		}
		i := interval{end: end.AsTime(), sources: parts[end].Heap().Sources}
		var byScan []*pprof.Sample
		leaks.Sample = slices.DeleteFunc(leaks.Sample, func(s *pprof.Sample) bool {
			isByScan := slices.Contains(s.Label[otlp.HeapSource], profile.SourceScan)
			if isByScan {
				byScan = append(byScan, s)
			}
			return isByScan
		})
		i.leaks, i.byScan = stacksOf(leaks), stacksOf(&pprof.Profile{Sample: byScan})
		intervals = append(intervals, i)
	}
	return intervals, nil
}

// stacksOf adds up the samples that differ only in their labels, such as the thread.
func stacksOf(p *pprof.Profile) []stack {
	var stacks []stack
	for _, sample := range p.Sample {
		leak := stack{frames: framesOf(sample), bytes: sample.Value[0] + sample.Value[1]}
		leak.evidence = strings.Join(slices.Concat(sample.Label[otlp.LeakEvidence], sample.Label[otlp.LeakType], sample.Label[otlp.LeakHolder]), " ")
		leak.isTypeOnly = slices.Contains(sample.Label[otlp.HeapSource], profile.SourceScan) && !slices.ContainsFunc(leak.frames, func(f frame) bool { return f.line != 0 })
		if i := slices.IndexFunc(stacks, func(s stack) bool { return slices.Equal(s.frames, leak.frames) }); i >= 0 {
			stacks[i].bytes += leak.bytes
		} else {
			stacks = append(stacks, leak)
		}
	}
	return stacks
}

func framesOf(sample *pprof.Sample) []frame {
	var frames []frame
	for _, location := range sample.Location {
		var file string
		if location.Mapping != nil && location.Mapping.File != "" {
			file = filepath.Base(location.Mapping.File)
		}
		if len(location.Line) == 0 {
			frames = append(frames, frame{file: file})
		}
		for _, line := range location.Line {
			frames = append(frames, frame{function: line.Function.Name, file: file, line: line.Line})
		}
	}
	return frames
}

// intervalSink sorts requests by the end of their interval. One without leaks may have only metrics.
type intervalSink map[pcommon.Timestamp]*report.Recording

func (s intervalSink) at(end pcommon.Timestamp) *report.Recording {
	if s[end] == nil {
		s[end] = report.NewRecording()
	}
	return s[end]
}

// AddProfiles implements report.Sink.
func (s intervalSink) AddProfiles(data pprofile.Profiles) error {
	var end pcommon.Timestamp
	for _, resource := range data.ResourceProfiles().All() {
		for _, scope := range resource.ScopeProfiles().All() {
			for _, p := range scope.Profiles().All() {
				end = max(end, p.Time()+pcommon.Timestamp(p.DurationNano()))
			}
		}
	}
	if end == 0 {
		return nil
	}
	return s.at(end).AddProfiles(data)
}

// AddMetrics implements report.Sink.
func (s intervalSink) AddMetrics(data pmetric.Metrics) error {
	var end pcommon.Timestamp
	for _, resource := range data.ResourceMetrics().All() {
		for _, scope := range resource.ScopeMetrics().All() {
			for _, metric := range scope.Metrics().All() {
				if metric.Type() == pmetric.MetricTypeGauge && metric.Gauge().DataPoints().Len() > 0 {
					end = max(end, metric.Gauge().DataPoints().At(0).Timestamp())
				}
			}
		}
	}
	if end == 0 {
		return nil
	}
	return s.at(end).AddMetrics(data)
}
