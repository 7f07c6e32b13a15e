package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/page"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
	"github.com/ebpfprof/ebpfprof/internal/cli/webui"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// chooseTypes defaults to every type but the counts of blocks, which go with the bytes, and the leaks' growth, which repeats them.
func (o *reportOptions) chooseTypes(cmd *cobra.Command, c comparison) ([]string, error) {
	if o.sampleType != "" {
		o.warnOfGaps(cmd, c)
		return []string{o.sampleType}, nil
	}
	types := slices.DeleteFunc(c.types(), func(name string) bool {
		return strings.HasSuffix(name, "_objects") || name == profile.LeakGrowth().Name
	})
	switch {
	case len(types) > 0 || o.http == "" && (c.recording.HasCalls() && o.format == formatTop || c.recording.HasMemory() && (o.format == formatTop || o.format == formatHTML)):
		return types, nil
	case c.recording.HasCalls():
		return nil, errors.New("the recording has calls but no stacks: use --format top or trace")
	}
	return nil, errors.New("the recording has no profiles: did a selected process run, and is the file exporter in a profiles pipeline?")
}

// warnOfGaps says what is missing of the chosen type, where the output has no place for that.
func (o *reportOptions) warnOfGaps(cmd *cobra.Command, c comparison) {
	name := o.sampleType
	known, reasons := c.gaps(name, o.top)
	// A heap that was measured may well have no leak, or nothing in use.
	isMissing := !known && len(reasons) == 0 || !report.IsState(name) && !slices.Contains(c.types(), name)
	if isMissing && slices.Contains(report.KnownTypes(), name) {
		diagnose(cmd, "warning: the recording has no %s; it may not have been recorded", name)
	}
	if o.format != formatTop || o.http != "" {
		for _, reason := range reasons {
			diagnose(cmd, "warning: %s is not known %s", name, reason)
		}
	}
}

// render does all that can go wrong, but for writing.
func (o *reportOptions) render(cmd *cobra.Command, c comparison) (write func(io.Writer) error, _ error) {
	if o.format == formatJSON {
		text, err := report.JSON(c.recording.Findings())
		return writing(text), err
	}
	types, err := o.chooseTypes(cmd, c)
	if err != nil {
		return nil, err
	}
	switch o.format {
	case formatTop:
		return o.renderText(cmd, c, types)
	case formatHTML:
		return o.renderPage(c, types)
	}
	if len(types) > 1 {
		diagnose(cmd, "writing %s; --type chooses another of %s", types[0], strings.Join(c.types(), ", "))
	}
	p, err := c.profile(types[0])
	if err != nil {
		return nil, err
	}
	if o.format == formatPprof {
		return p.Write, nil
	}
	return writing(report.Folded(p)), nil
}

func writing(text []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(text)
		return err
	}
}

// renderText leads with the findings, unless something else has been chosen. On a terminal nothing may push them off the screen.
func (o *reportOptions) renderText(cmd *cobra.Command, c comparison, types []string) (write func(io.Writer) error, _ error) {
	flags, screen := cmd.Flags(), summary.Screen{}
	if o.sampleType != "" || c.base != nil || flags.Changed("format") {
		return o.renderTop(c, types, nil)
	} else if o.output == "" {
		screen = summary.ScreenOf(cmd.OutOrStdout())
	}
	findings := c.findings()
	switch {
	case len(findings) == 0:
		return o.renderTop(c, types, nil)
	case screen.Rows == 0 || !findings.IsOfNote() || flags.Changed("top") || flags.Changed("by"):
		return o.renderTop(c, types, findings.Text(summary.Screen{Columns: screen.Columns}))
	}
	const more = "\nFor all stacks add --format top, and for a page --format html -o FILE.\n"
	return writing(append(findings.Text(screen.Less(3)), more...)), nil
}

// renderTop begins with findings, or with each process's memory if that is nil.
func (o *reportOptions) renderTop(c comparison, types []string, findings []byte) (write func(io.Writer) error, _ error) {
	var parts [][]byte
	showsMemory := o.sampleType == "" && c.base == nil && c.recording.HasMemory()
	if findings != nil {
		parts = append(parts, findings)
	} else if showsMemory {
		parts = append(parts, report.Memory(c.recording, report.Regions, o.top))
	}
	for _, name := range types {
		if showsMemory && name == profile.Resident().Name {
			continue
		}
		columns := report.WithBlocks(name)
		// Bytes without their blocks are from a pipeline that has dropped those.
		if len(columns) > 1 && slices.Contains(c.types(), name) && !slices.Contains(c.types(), columns[1]) {
			columns = columns[:1]
		}
		p, err := c.profile(columns...)
		if err != nil {
			return nil, err
		}
		text := report.Top(p, report.Grouping(o.by), o.top)
		known, reasons := c.gaps(name, o.top)
		if !known {
			text = []byte(name + ": not known\n")
		}
		for _, reason := range reasons {
			text = fmt.Appendf(text, "  Not known %s.\n", reason)
		}
		parts = append(parts, text)
	}
	// Whoever asks for leaks is to hear of growth that they do not explain.
	if concerns := report.Memory(c.recording, report.Concerns, o.top); report.IsState(o.sampleType) && c.base == nil && len(concerns) > 0 {
		parts = append(parts, concerns)
	}
	if o.sampleType == "" && c.recording.HasCalls() {
		parts = append(parts, report.TopCalls(c.recording, c.base, o.top))
	}
	return writing(bytes.Join(parts, []byte("\n"))), nil
}

// renderPage has a flame graph for each type, or for the chosen one.
func (o *reportOptions) renderPage(c comparison, types []string) (write func(io.Writer) error, _ error) {
	p := page.Page{Title: "ebpfprof report", Findings: c.findings()}
	if start, end := c.recording.Span(); !start.IsZero() {
		p.About = append(p.About, fmt.Sprintf("Recorded for %v, until %s.", end.Sub(start).Round(time.Second), end.Format(time.DateTime+" MST")))
	}
	if c.base != nil {
		p.About = append(p.About, "The flame graphs show the difference from the base: red has grown, and green has shrunk.")
		for _, line := range (comparison{recording: c.base}).findings().Briefly(o.top) {
			p.About = append(p.About, "In the base: "+line)
		}
	}
	if len(types) > 0 {
		types = c.leakFirst(types)
	}
	for _, name := range types {
		graph, err := c.profile(name)
		if err != nil {
			return nil, err
		}
		caption, _, _ := strings.Cut(string(report.Top(graph, report.ByFunction, 1)), "\n")
		known, reasons := c.gaps(name, 3)
		if !known {
			caption = name + ": not known"
		}
		for _, reason := range reasons {
			caption += "\nNot known " + reason + "."
		}
		// The lines of CPU samples, and of two builds, differ too much to go by them.
		p.Graphs = append(p.Graphs, page.Graph{Profile: report.UnderServices(graph), Caption: caption, ByLine: c.base == nil && name != profile.CPU().Name})
	}
	text, err := p.HTML()
	return writing(text), err
}

func (o *reportOptions) trace(cmd *cobra.Command, files []string) error {
	trace := report.NewTrace()
	trace.Filter = o.filter
	if err := readFiles(cmd, trace, files...); err != nil {
		return err
	}
	if trace.IsEmpty() && o.filter.IsSet() {
		return trace.Filter.NoMatch()
	} else if trace.IsEmpty() {
		return errors.New("the recording has no call metrics, which a trace is made of: were calls counted, and sent to a metrics pipeline?")
	}
	return o.save(cmd, trace.Write)
}

// serve offers every type in pprof's menu, the chosen one first, or else the leak.
func (o *reportOptions) serve(cmd *cobra.Command, files []string) error {
	listener, err := webui.Listen(cmd.Context(), o.http)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer listener.Close()
	c, err := o.read(cmd, files)
	if err != nil {
		return err
	}
	types, err := o.chooseTypes(cmd, c)
	if err != nil {
		return err
	}
	p, err := c.profile(withFirst(c.types(), c.leakFirst(types)[0])...)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	diagnose(cmd, "Serving http://%s/ until Ctrl-C", listener.Addr())
	return webui.Serve(ctx, listener, p, func(text string) { diagnose(cmd, "pprof: %s", strings.TrimSpace(text)) })
}
