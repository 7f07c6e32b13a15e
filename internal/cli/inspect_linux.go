package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/cli/inspect"
	"github.com/ebpfprof/ebpfprof/internal/cli/launch"
	"github.com/ebpfprof/ebpfprof/internal/cli/recorder"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
)

type inspectOptions struct {
	pid, top                        int
	core, format, output, scanBytes string
}

func newInspectCommand() *cobra.Command {
	var o inspectOptions
	cmd := &cobra.Command{
		Use:                   "inspect (--pid N | --core FILE) [flags]",
		DisableFlagsInUseLine: true,
		Short:                 "Say what is in a heap, what is lost, and who holds the rest",
		Long: `Inspect reads the heap of a running process, without stopping it, or that of a core file.
It knows glibc's malloc and jemalloc, and needs no debug information. It shows names of
types, variables and fields, and never what the heap holds. --pid needs root.`,
		Example: `  sudo ebpfprof inspect --pid 1234
  ebpfprof inspect --core core.1234 --format json -o heap.json`,
		Args: cobra.NoArgs,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVarP(&o.pid, "pid", "p", 0, "inspect this `process`")
	flags.StringVar(&o.core, "core", "", "inspect this core `file`; its program and libraries give the names, if they are where they were")
	flags.StringVar(&o.format, "format", "text", "`format` of the output: text, json or html")
	flags.StringVarP(&o.output, "output", "o", "", "write to this `file` instead of standard output")
	flags.IntVar(&o.top, "top", 10, "how many lost groups and holders the text shows; 0 for all")
	flags.StringVar(&o.scanBytes, "scan-bytes", "", "most memory to use, as in 2GiB (default half of what is free)")
	completes(cmd, "format", "text", formatJSON, formatHTML)
	return cmd
}

// check returns the options of the scan.
func (o *inspectOptions) check(hasPID bool) (scan.Options, error) {
	options := scan.Options{MaxBytes: math.MaxInt64}
	if o.scanBytes != "" {
		bytes, err := humanize.ParseBytes(o.scanBytes)
		if err != nil {
			return options, fmt.Errorf("--scan-bytes %s: that is no size, such as 512MiB", o.scanBytes)
		} else if bytes > 0 {
			options.MaxBytes = int64(min(bytes, math.MaxInt64))
		}
	}
	switch {
	case hasPID == (o.core != ""):
		return options, errors.New("say what to inspect, with one of --pid N and --core FILE")
	case o.format != "text" && o.format != formatJSON && o.format != formatHTML:
		return options, fmt.Errorf("--format %s: inspect writes text, json or html", o.format)
	case o.top < 0:
		return options, errors.New("--top must not be negative")
	case sameFile(o.output, o.core):
		return options, fmt.Errorf("-o %s would overwrite the core file", o.output)
	case hasPID:
		return options, requireProcess(o.pid)
	}
	return options, nil
}

func (o *inspectOptions) run(cmd *cobra.Command, _ []string) error {
	options, err := o.check(cmd.Flags().Changed("pid"))
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if o.output != "" && o.output != "-" {
		user, err := launch.InvokingUser()
		if err != nil {
			return err
		}
		file, err := recorder.OpenFile(o.output, user, true)
		if err != nil {
			return fmt.Errorf("cannot write the result: %w", err)
		}
		defer file.Close()
		out = file
	}
	result, err := o.scanWithProgress(cmd, options)
	if err != nil {
		return err
	}
	text := inspect.Text(result, o.top)
	switch o.format {
	case formatJSON:
		text, err = inspect.JSON(result)
	case formatHTML:
		text, err = inspect.HTML(result, o.top)
	}
	if err != nil {
		return err
	}
	_, err = out.Write(text)
	return err
}

// scanWithProgress does not wait for a scan that has been interrupted, since a target can hold up a read.
func (o *inspectOptions) scanWithProgress(cmd *cobra.Command, options scan.Options) (*scan.Result, error) {
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGINT, unix.SIGTERM)
	defer stop()
	var status atomic.Pointer[string]
	status.Store(new("Starting"))
	options.Progress = func(step string, share float64) { status.Store(new(fmt.Sprintf("%s: %.0f%%", step, 100*share))) }
	defer recorder.ShowProgress(cmd.ErrOrStderr(), func() string { return *status.Load() })()

	var result *scan.Result
	done := make(chan error, 1)
	go func() {
		var err error
		if o.core != "" {
			result, err = scanCore(ctx, o.core, options)
		} else if result, err = scanProcess(ctx, o.pid, options); err != nil {
			err = fmt.Errorf("--pid %d: %w", o.pid, err)
		}
		done <- err
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return result, err
		}
	case <-ctx.Done():
	}
	return nil, exitError{128 + int(unix.SIGINT), errors.New("interrupted")}
}

func scanProcess(ctx context.Context, pid int, options scan.Options) (*scan.Result, error) {
	k, err := kernel.Open(kernel.Options{RingBytes: 64 << 10})
	if err != nil {
		return nil, err
	}
	defer k.Close()
	host, err := image.OpenHost(k)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	k.DoneLoading()
	live, err := host.Open(pid)
	if err != nil {
		return nil, err
	}
	defer live.Close()
	return scan.Run(ctx, live, options)
}

func scanCore(ctx context.Context, path string, options scan.Options) (*scan.Result, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("--core: %w", err)
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("--core %s: that is no regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--core: %w", err)
	}
	defer file.Close()
	core, err := image.OpenCore(ctx, file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("--core %s: %w", path, err)
	}
	defer core.Close()
	result, err := scan.Run(ctx, core, options)
	if err != nil {
		return nil, fmt.Errorf("--core %s: %w", path, err)
	}
	if core.IsCutShort() {
		result.Notes = append(result.Notes, "The answer is partial: the core file has been cut short.")
	}
	return result, nil
}
