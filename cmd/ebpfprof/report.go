package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ebpfprof/ebpfprof/internal/report"
)

const (
	formatTop   = "top"
	formatPprof = "pprof"
	formatTrace = "trace"
)

type reportOptions struct {
	sampleType, format, output string
	top                        int
}

func newReportCommand() *cobra.Command {
	var o reportOptions
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Summarize recordings, or convert them for pprof",
		Long: `Report reads what the collector's file exporter writes: OTLP as JSON lines,
gzipped or not. A FILE of - is standard input.

CPU samples and allocations are added up. In-use and leak types show the last
snapshot of each process.`,
		Example: `  ebpfprof report recording.jsonl
  ebpfprof report recording.jsonl --type leak_space
  ebpfprof report recording.jsonl --type inuse_space --format pprof -o heap.pb.gz`,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.sampleType, "type", "", "sample `type`, such as samples (CPU), alloc_space, inuse_space or leak_space")
	flags.StringVar(&o.format, "format", formatTop, "top, pprof or trace")
	flags.StringVarP(&o.output, "output", "o", "", "write to this `file` instead of standard output")
	flags.IntVar(&o.top, "top", 20, "how many entries the top format shows; 0 for all")
	return cmd
}

func (o *reportOptions) run(cmd *cobra.Command, files []string) error {
	if err := o.check(cmd.OutOrStdout(), files); err != nil {
		return err
	}
	if o.format == formatTrace {
		return o.trace(cmd, files)
	}
	recording := report.NewRecording()
	if err := scanFiles(cmd, files, recording); err != nil {
		return err
	}
	types, err := o.chooseTypes(cmd, recording)
	if err != nil {
		return err
	}
	result, err := o.render(recording, types)
	if err != nil {
		return err
	}
	return o.write(cmd, result)
}

func (o *reportOptions) write(cmd *cobra.Command, result []byte) error {
	if o.output != "" {
		return os.WriteFile(o.output, result, 0o666)
	}
	_, err := cmd.OutOrStdout().Write(result)
	return err
}

func (o *reportOptions) trace(cmd *cobra.Command, files []string) error {
	trace := report.NewTrace()
	if err := scanFiles(cmd, files, trace); err != nil {
		return err
	}
	if trace.IsEmpty() {
		return errors.New("the recording has no call metrics, which a trace is made of: were calls counted, and sent to a metrics pipeline?")
	}
	var result bytes.Buffer
	if err := trace.Write(&result); err != nil {
		return err
	}
	return o.write(cmd, result.Bytes())
}

func scanFiles(cmd *cobra.Command, files []string, sink report.Sink) error {
	for _, file := range files {
		if err := scanFile(file, cmd.InOrStdin(), sink); errors.Is(err, report.ErrCut) {
			diagnose(cmd, "warning: %v, and was left out", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (o *reportOptions) check(stdout io.Writer, files []string) error {
	switch {
	case len(files) == 0:
		return errors.New("name a recording, as in: ebpfprof report recording.jsonl")
	case !slices.Contains([]string{formatTop, formatPprof, formatTrace}, o.format):
		return fmt.Errorf("--format must be %s, %s or %s, not %q", formatTop, formatPprof, formatTrace, o.format)
	case o.top < 0:
		return fmt.Errorf("--top must not be negative, and is %d", o.top)
	case o.format == formatPprof && o.output == "" && isTerminal(stdout):
		return errors.New("the pprof format is binary: give -o FILE")
	case slices.ContainsFunc(files, func(file string) bool { return sameFile(file, o.output) }):
		return fmt.Errorf("-o %s would overwrite the recording", o.output)
	}
	return nil
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func scanFile(name string, stdin io.Reader, sink report.Sink) error {
	input := stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	if err := report.Scan(input, sink); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// chooseTypes defaults to every type but the counts of blocks, which mostly
// repeat the bytes. A pprof file takes only the first.
func (o *reportOptions) chooseTypes(cmd *cobra.Command, recording *report.Recording) ([]string, error) {
	if o.sampleType != "" {
		return []string{o.sampleType}, nil
	}
	types := slices.DeleteFunc(recording.Types(), func(name string) bool { return strings.HasSuffix(name, "_objects") })
	if len(types) == 0 {
		return nil, errors.New("the recording has no profiles: is the file exporter in a profiles pipeline, and did a selected process run?")
	}
	if o.format == formatPprof && len(types) > 1 {
		diagnose(cmd, "writing %s; --type chooses another of %s", types[0], strings.Join(recording.Types(), ", "))
		return types[:1], nil
	}
	return types, nil
}

func (o *reportOptions) render(recording *report.Recording, types []string) ([]byte, error) {
	var result bytes.Buffer
	for i, name := range types {
		p, err := recording.Profile(name)
		if err != nil {
			return nil, fmt.Errorf("--type: %w", err)
		}
		if o.format == formatPprof {
			if err := p.Write(&result); err != nil {
				return nil, fmt.Errorf("encode %s for pprof: %w", name, err)
			}
			continue
		}
		if i > 0 {
			result.WriteByte('\n')
		}
		result.Write(report.Top(p, o.top))
	}
	return result.Bytes(), nil
}
