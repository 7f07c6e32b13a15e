package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
)

const (
	formatTop    = "top"
	formatPprof  = "pprof"
	formatFolded = "folded"
	formatTrace  = "trace"
	formatJSON   = "json"
	formatHTML   = "html"
)

func formats() []string {
	return []string{formatTop, formatPprof, formatFolded, formatTrace, formatJSON, formatHTML}
}

type reportOptions struct {
	sampleType, format, output, by, http, base string
	top                                        int
	filter                                     report.Filter
	gate                                       gate
}

func newReportCommand() *cobra.Command {
	var o reportOptions
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Show what leaks in a recording, its top stacks or its flame graphs",
		Long: `Report reads what record or the collector's file exporter writes: OTLP as JSON or
protocol buffers, compressed or not. It also reads pprof files. A FILE may be a folder of
rotated files, and - is standard input.

The findings come first. CPU samples, waits, allocations and calls are added up. Memory,
in-use and leak types show the last snapshot of each process.`,
		Example: `  ebpfprof report recording.jsonl
  ebpfprof report recording.jsonl --format html -o report.html
  ebpfprof report recording.jsonl --http :8080
  ebpfprof report recording.jsonl --fail-on-leak 1MiB
  ebpfprof report recording.jsonl --type leak_space --service shop
  ebpfprof report recording.jsonl --format json
  ebpfprof report recording.jsonl --type inuse_space --format pprof -o heap.pb.gz
  ebpfprof report recording.jsonl --type samples --from 30s --to 1m --format folded
  ebpfprof report after.jsonl --base before.jsonl --type alloc_space`,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.sampleType, "type", "", "sample `type`, such as samples (CPU), off_cpu, alloc_space, inuse_space, leak_space or resident_space")
	flags.StringVar(&o.format, "format", formatTop, "one of "+strings.Join(formats(), ", "))
	flags.StringVarP(&o.output, "output", "o", "", "write to this `file` instead of standard output")
	flags.StringVar(&o.http, "http", "", "serve pprof's web interface at this `address`; a port alone is on loopback")
	flags.IntVar(&o.top, "top", 10, "how many entries the top format shows; 0 for all")
	flags.StringVar(&o.by, "by", "", "what those `entries` are: stack or function (default stack, and both for CPU)")
	flags.IntSliceVarP(&o.filter.PIDs, "pid", "p", nil, "take only these `processes`")
	flags.StringArrayVar(&o.filter.Services, "service", nil, "take only the service of this `name`; may be repeated")
	flags.Var(&o.filter.From, "from", "take only intervals that end after this: the time since the start, or a date and time")
	flags.Var(&o.filter.To, "to", "take only intervals that end by this")
	flags.StringVar(&o.base, "base", "", "subtract the recording in this `file`")
	o.gate.addTo(cmd)
	completes(cmd, "type", report.KnownTypes()...)
	completes(cmd, "format", formats()...)
	completes(cmd, "by", string(report.ByStack), string(report.ByFunction))
	cmd.MarkFlagsMutuallyExclusive("http", "format")
	cmd.MarkFlagsMutuallyExclusive("http", "output")
	cmd.MarkFlagsMutuallyExclusive("http", "fail-on-leak")
	return cmd
}

func (o *reportOptions) run(cmd *cobra.Command, files []string) error {
	if err := o.check(cmd.OutOrStdout(), files); err != nil {
		return err
	}
	if o.http != "" {
		return o.serve(cmd, files)
	}
	if o.format == formatTrace {
		return o.trace(cmd, files)
	}
	c, err := o.read(cmd, files)
	if err != nil {
		return err
	}
	write, err := o.render(cmd, c)
	if err != nil {
		return err
	}
	if err := o.save(cmd, write); err != nil {
		return err
	}
	return o.gate.check(cmd, c.recording)
}

// save comes after all else that can go wrong, so that a mistake leaves the output file as it was.
func (o *reportOptions) save(cmd *cobra.Command, write func(io.Writer) error) error {
	if o.output == "" || o.output == "-" {
		return write(cmd.OutOrStdout())
	}
	file, err := os.Create(o.output)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

func (o *reportOptions) check(stdout io.Writer, files []string) error {
	switch {
	case len(files) == 0:
		return errors.New("name a recording, as in: ebpfprof report recording.jsonl")
	case !slices.Contains(formats(), o.format):
		return fmt.Errorf("--format must be one of %s, not %q", strings.Join(formats(), ", "), o.format)
	case !slices.Contains([]report.Grouping{report.ByDefault, report.ByStack, report.ByFunction}, report.Grouping(o.by)):
		return fmt.Errorf("--by must be %s or %s, not %q", report.ByStack, report.ByFunction, o.by)
	case o.top < 0:
		return fmt.Errorf("--top must not be negative, and is %d", o.top)
	case o.format == formatTrace && o.base+o.sampleType+o.gate.text != "":
		return errors.New("a trace is made of call metrics, and takes neither --type nor --base nor --fail-on-leak")
	case o.format == formatJSON && o.base+o.sampleType != "":
		return errors.New("the json format has the growth and all leaks of one recording, and takes neither --type nor --base")
	case (o.format == formatPprof || o.format == formatHTML) && o.output == "" && summary.ScreenOf(stdout).Rows > 0:
		return fmt.Errorf("the %s format is not for a terminal: give -o FILE", o.format)
	case sameFile(o.base, o.output) || slices.ContainsFunc(files, func(file string) bool { return sameFile(file, o.output) }):
		return fmt.Errorf("-o %s would overwrite the recording", o.output)
	}
	return nil
}
