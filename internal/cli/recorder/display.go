package recorder

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

func (r *Recorder) endInterval(in ebpfprofreceiver.Interval) {
	o, out := &r.options, bufio.NewWriterSize(r.options.Reports, 64<<10)
	r.updateStatus(in)
	writeEvents(out, in.Events)
	screen := summary.ScreenOf(o.Reports)
	switch {
	case in.Last:
		r.writeWhole(out, in, screen)
	case o.Quiet:
	case o.FindingsFirst:
		findings := r.updateFindings(in)
		// On a terminal they are redrawn in place.
		if _, isShown := terminalOf(o.Reports); !isShown {
			_, _ = fmt.Fprintf(out, "[%s] %s\n%s", in.End.Format(time.TimeOnly), r.Status(), report.Memory(r.interval, report.Lines, 1))
			for _, line := range findings.Briefly(o.Top) {
				_, _ = fmt.Fprintln(out, line)
			}
		}
	default:
		_, _ = fmt.Fprintf(out, "\n[%s] %s\n", in.End.Format(time.TimeOnly), r.Status())
		_, _ = out.Write(report.Memory(r.interval, report.Lines, o.Top))
		r.writeTop(out, r.interval, report.ByStack)
		writeBlocks(out, in.Blocks, in.End)
	}
	r.interval = report.NewRecording()
	if out.Flush() != nil && o.EndWithReports {
		r.interrupt()
	}
}

// writeWhole ends with the findings, so that they are on the last screen.
func (r *Recorder) writeWhole(out io.Writer, in ebpfprofreceiver.Interval, screen summary.Screen) {
	o, findings := &r.options, r.updateFindings(in)
	_, _ = fmt.Fprintf(out, "\nIn all: %s\n", r.Status())
	if !o.FindingsFirst || screen.Rows == 0 || !findings.IsOfNote() {
		r.writeTop(out, r.whole, report.ByDefault)
	}
	writeBlocks(out, in.Blocks, in.End)
	r.explainNoLeak(out)
	if o.Config.Scan.Enabled {
		_, _ = out.Write(report.Unscanned(r.whole, o.Top))
	}
	if len(findings) > 0 && (o.Config.Memory.Enabled || findings.IsOfNote()) {
		_, _ = fmt.Fprintf(out, "\n%s", findings.Text(screen.Less(summary.RowsAfterRecord)))
	}
}

func (r *Recorder) updateFindings(in ebpfprofreceiver.Interval) summary.Summary {
	// While the recording goes on, nobody needs the advice to record for longer.
	found := slices.DeleteFunc(r.whole.Findings(), func(p report.Process) bool { return !in.Last && advice.IsTooBrief(p.Metrics) })
	findings := summary.Of(found, &r.sources, in.End)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.findings = findings
	return findings
}

// Findings returns those so far, if they are to be shown while recording. It is safe for concurrent use.
func (r *Recorder) Findings(room summary.Screen) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findings.Lines(room)
}

// Status returns one line about the recording so far. It is safe for concurrent use.
func (r *Recorder) Status() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprintf("%v, %s", time.Since(r.began).Round(time.Second), r.status)
}

func (r *Recorder) updateStatus(in ebpfprofreceiver.Interval) {
	var parts []string
	if r.options.Config.CPU.Enabled {
		cpu, _ := r.interval.Profile(profile.CPU().Name)
		for _, sample := range cpu.Sample {
			r.samples += sample.Value[0]
		}
		parts = append(parts, report.Plural(r.samples, "sample"))
	} else {
		parts = append(parts, report.Plural(int64(r.whole.Stacks()), "stack"))
	}
	heap, overhead := r.interval.Heap(), "overhead"
	if in.Last {
		heap, overhead = r.whole.Heap(), "highest overhead"
	}
	if len(heap.Sources) > 0 {
		parts = append(parts, "heap by "+strings.Join(heap.Sources, " and "))
	} else if heap.Measured {
		parts = append(parts, "no allocation sampled (--exact records all)")
	} else if r.options.Config.Heap.Enabled {
		parts = append(parts, "no heap data")
	}
	if shares := r.overheads(heap); shares != nil {
		parts = append(parts, overhead+" "+strings.Join(shares, ", or "))
	}
	for _, cause := range slices.Sorted(maps.Keys(in.Lost)) {
		parts = append(parts, fmt.Sprintf("%d lost as %s", in.Lost[cause], cause))
	}
	if len(in.Lost) == 0 {
		parts = append(parts, "no events lost")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = strings.Join(parts, ", ")
}

// overheads gives a nearly idle process's by the core, since a large share of almost nothing would alarm.
func (r *Recorder) overheads(heap report.HeapStatus) (shares []string) {
	if heap.Overhead != nil {
		shares = append(shares, fmt.Sprintf("%.1f%%", 100**heap.Overhead))
	}
	if heap.IdleOverhead != nil {
		share := fmt.Sprintf("%.1f%% of a core when nearly idle", 100**heap.IdleOverhead)
		if r.options.Config.Heap.MaxOverheadPercent != ebpfprofreceiver.Unlimited {
			share += fmt.Sprintf(" (floor %v%%)", 100*budget.Floor)
		}
		shares = append(shares, share)
	}
	return shares
}

func (r *Recorder) writeTop(out io.Writer, recording *report.Recording, by report.Grouping) {
	for _, name := range recording.Types() {
		isHeap := strings.HasSuffix(name, "_space") || strings.HasSuffix(name, "_objects")
		if isHeap && !slices.ContainsFunc(r.options.Views, func(v profile.HeapView) bool { return strings.HasSuffix(name, string(v)+"_space") }) {
			continue
		}
		if p, err := recording.Profile(report.WithBlocks(name)...); err == nil && len(p.Sample) > 0 {
			_, _ = out.Write(report.Top(p, by, r.options.Top))
		}
	}
	// Call metrics are cumulative.
	if recording != r.whole && r.whole.HasCalls() {
		_, _ = fmt.Fprintln(out, "Since the start:")
	}
	_, _ = out.Write(report.TopCalls(r.whole, nil, r.options.Top))
}

func (r *Recorder) explainNoLeak(out io.Writer) {
	c := r.options.Config
	if !c.Leak.Enabled || !c.Heap.Enabled && !c.KernelHeap.Enabled && !c.CUDA.Enabled || !slices.Contains(r.options.Views, profile.Leaked) {
		return
	}
	for _, name := range r.whole.Types() {
		if !strings.HasSuffix(name, "leak_space") && name != profile.HeapUser.Space(profile.Lost).Name {
			continue
		}
		if p, _ := r.whole.Profile(name); len(p.Sample) > 0 {
			return
		}
	}
	if known, reasons := r.whole.Gaps(profile.HeapUser.Space(profile.Leaked).Name); c.Heap.Enabled && !known {
		_, _ = fmt.Fprintln(out, "Leaks in the heap are not known.")
		for _, reason := range reasons[:min(len(reasons), cmp.Or(r.options.Top, len(reasons)))] {
			_, _ = fmt.Fprintf(out, "  Not known for %s.\n", reason)
		}
	} else if c.Leak.RequireGrowth {
		_, _ = fmt.Fprintf(out, "Leaks: None found. No stack has a leak verdict, which takes %v or more of growth. --every-old-block needs none.\n",
			c.Leak.MinAge+leak.RisesForVerdict*c.CollectionInterval)
	} else {
		_, _ = fmt.Fprintf(out, "No recorded block is outstanding and older than %v.\n", c.Leak.MinAge)
	}
}
