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

	pprof "github.com/google/pprof/profile"
	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/webui"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var errNothingMatches = errors.New("nothing in the recording matches --pid, --service, --from and --to")

// comparison is a recording, less a base unless that is nil.
type comparison struct{ recording, base *report.Recording }

func isEmpty(r *report.Recording) bool { return len(r.Types()) == 0 && !r.HasCalls() && !r.HasMemory() }

func (o *reportOptions) read(cmd *cobra.Command, files []string) (c comparison, _ error) {
	c.recording = report.NewRecording()
	c.recording.Filter = o.filter
	if err := scanFiles(cmd, c.recording, files...); err != nil {
		return c, err
	}
	if o.filter.IsSet() && isEmpty(c.recording) && !c.recording.HasSnapshots() {
		return c, errNothingMatches
	}
	if o.base == "" {
		return c, nil
	}
	// Its pids and times are those of another run.
	c.base = report.NewRecording()
	c.base.Filter.Services = o.filter.Services
	err := scanFiles(cmd, c.base, o.base)
	if err == nil && isEmpty(c.base) {
		diagnose(cmd, "warning: the base has nothing to subtract")
	}
	return c, err
}

func (c comparison) types() []string {
	types := c.recording.Types()
	if c.base != nil {
		types = append(types, slices.DeleteFunc(c.base.Types(), func(name string) bool { return slices.Contains(types, name) })...)
	}
	return types
}

func (c comparison) profile(types ...string) (*pprof.Profile, error) {
	p, err := c.recording.Profile(types...)
	if err != nil {
		return nil, fmt.Errorf("--type: %w", err)
	}
	if c.base == nil {
		return p, nil
	}
	base, err := c.base.Profile(types...)
	if err != nil {
		return nil, fmt.Errorf("--base: %w", err)
	}
	return report.Subtract(p, base)
}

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
	case len(types) > 0 || (c.recording.HasCalls() || c.recording.HasMemory()) && o.format == formatTop && o.http == "":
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

// gaps is Recording.Gaps for both sides, with at most limit reasons of each unless that is 0.
func (c comparison) gaps(typeName string, limit int) (known bool, reasons []string) {
	known = true
	add := func(r *report.Recording, where string) {
		isKnown, lines := r.Gaps(typeName)
		known = known && isKnown
		for i, line := range lines {
			if i == limit && limit > 0 {
				reasons = append(reasons, fmt.Sprintf("%sfor %d more", where, len(lines)-i))
				break
			}
			reasons = append(reasons, where+"for "+line)
		}
	}
	add(c.recording, "")
	if c.base != nil {
		add(c.base, "in the base ")
	}
	return known, reasons
}

// render and trace do all that can go wrong, but for writing.
func (o *reportOptions) render(cmd *cobra.Command, files []string) (write func(io.Writer) error, _ error) {
	c, err := o.read(cmd, files)
	if err != nil {
		return nil, err
	}
	if o.format == formatJSON {
		text, err := report.JSON(c.recording)
		return writing(text), err
	}
	types, err := o.chooseTypes(cmd, c)
	if err != nil {
		return nil, err
	}
	if o.format == formatTop {
		return o.renderTop(c, types)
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

func (o *reportOptions) renderTop(c comparison, types []string) (write func(io.Writer) error, _ error) {
	var parts [][]byte
	showsMemory := o.sampleType == "" && c.base == nil && c.recording.HasMemory()
	if showsMemory {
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

func (o *reportOptions) trace(cmd *cobra.Command, files []string) (write func(io.Writer) error, _ error) {
	trace := report.NewTrace()
	trace.Filter = o.filter
	if err := scanFiles(cmd, trace, files...); err != nil {
		return nil, err
	}
	if trace.IsEmpty() && o.filter.IsSet() {
		return nil, errNothingMatches
	} else if trace.IsEmpty() {
		return nil, errors.New("the recording has no call metrics, which a trace is made of: were calls counted, and sent to a metrics pipeline?")
	}
	return trace.Write, nil
}

// serve offers every type in pprof's menu, the chosen one first.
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
	p, err := c.profile(slices.Insert(slices.DeleteFunc(c.types(), func(name string) bool { return name == types[0] }), 0, types[0])...)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	diagnose(cmd, "Serving http://%s/ until Ctrl-C", listener.Addr())
	return webui.Serve(ctx, listener, p, func(text string) { diagnose(cmd, "pprof: %s", strings.TrimSpace(text)) })
}
