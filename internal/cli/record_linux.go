package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/cli/launch"
	"github.com/ebpfprof/ebpfprof/internal/cli/recorder"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

func linuxCommands() []*cobra.Command {
	return []*cobra.Command{newRecordCommand(), newInspectCommand(), newCheckCommand()}
}

type recordOptions struct {
	recorder.Options
	pids, threads  []int
	all            bool
	duration       time.Duration
	config, output string
	gate           gate
}

func newRecordCommand() *cobra.Command {
	var o recordOptions
	cmd := &cobra.Command{
		Use:                   "record [flags] (--pid N | --all | -- COMMAND ...)",
		DisableFlagsInUseLine: true,
		Short:                 "Profile processes or a command, and show what leaks or the top stacks",
		Long: `Record profiles until the target ends, --duration is over or you press Ctrl-C. It shows
its findings as it goes, or else the top stacks, and saves a recording for report.
Unless a flag names what to record, that is CPU, memory, heap and leaks. It needs root.

A command keeps its streams, signals and exit status, so the stacks then go to standard
error. Under sudo it runs as you.`,
		Example: `  sudo ebpfprof record --leaks --pid 1234
  sudo ebpfprof record --leaks --exact -o job.jsonl -- ./job input.txt
  sudo ebpfprof record --fail-on-leak 0 -- ./tests
  sudo ebpfprof record --cpu --all --duration 30s
  sudo ebpfprof record --off-cpu --min-duration 10ms --pid 1234
  sudo ebpfprof record --calls syscalls,libc -- cp -r src dst`,
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetInterspersed(false)
	flags.IntSliceVarP(&o.pids, "pid", "p", nil, "profile these `processes` and their descendants")
	flags.IntSliceVar(&o.threads, "tid", nil, "profile these `threads`")
	flags.BoolVarP(&o.all, "all", "a", false, "profile every process")
	addProbeFlags(cmd)
	flags.DurationVarP(&o.duration, "duration", "d", 0, "stop after this long; a command is then sent SIGTERM")
	flags.StringVarP(&o.output, "output", "o", "", "save the recording to this `file`, or - for standard output (default ebpfprof-DATE-TIME.jsonl)")
	flags.StringVar(&o.config, "config", "", "take further settings from the receiver's YAML in this `file`")
	flags.IntVar(&o.Top, "top", 5, "how many stacks of each type are shown; 0 for all. If given, each interval shows them")
	flags.BoolVarP(&o.Quiet, "quiet", "q", false, "show only warnings, and the result of the whole")
	o.gate.addTo(cmd)
	flags.BoolVar(&o.ShowBlocks, "show-blocks", false, "list the address, size and age of each outstanding block")
	flags.BoolVar(&o.TraceAllocations, "trace-allocations", false, "print each recorded allocation and free")
	addSettingFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("frequency", "period")
	cmd.MarkFlagsMutuallyExclusive("exact", "sample-bytes")
	cmd.MarkFlagsMutuallyExclusive("exact", "max-overhead")
	return cmd
}

// check finds the mistakes that need nothing to be started, and returns the command's path.
func (o *recordOptions) check(command []string) (path string, _ error) {
	targets := slices.DeleteFunc([]bool{len(o.pids)+len(o.threads) > 0, o.all, len(command) > 0}, func(given bool) bool { return !given })
	switch {
	case len(targets) > 1:
		return "", errors.New("give only one of --pid, --all and a command")
	case len(targets) == 0 && len(o.Config.Include) == 0:
		return "", errors.New("say what to profile: --pid N, --all or -- COMMAND")
	case o.duration < 0 || o.Top < 0:
		return "", errors.New("--duration and --top must not be negative")
	case len(command) > 0 && o.output == "-":
		return "", errors.New("-o - cannot be used with a command, which has standard output to itself")
	case o.gate.text != "" && (!o.Config.Leak.Enabled || !o.Config.Memory.Enabled):
		return "", errors.New("--fail-on-leak needs --leaks")
	case sameFile(o.output, o.config):
		return "", fmt.Errorf("-o %s would overwrite the configuration", o.output)
	case len(targets) == 1:
		o.Config.Include = nil
	}
	for _, pid := range o.pids {
		if err := requireProcess(pid); err != nil {
			return "", err
		}
		o.Config.Include = append(o.Config.Include, ebpfprofreceiver.Rule{PID: &pid})
	}
	for _, thread := range o.threads {
		if _, err := ownerOf(thread); err != nil {
			return "", fmt.Errorf("--tid %d: no such thread", thread)
		}
		o.Config.Include = append(o.Config.Include, ebpfprofreceiver.Rule{TID: &thread})
	}
	if len(command) == 0 {
		return "", nil
	}
	return findCommand(command[0])
}

func (o *recordOptions) run(cmd *cobra.Command, command []string) (err error) {
	if o.Config, err = configure(cmd.Context(), cmd.Flags(), o.config); err != nil {
		return err
	}
	path, err := o.check(command)
	if err != nil {
		return err
	}
	user, err := launch.InvokingUser()
	if err != nil {
		return err
	}
	s := &session{cmd: cmd, options: o, begin: func() error { return nil }}
	o.Version, o.Views, o.Log = cmd.Root().Version, views(cmd.Flags()), recorder.NewLogger(cmd.ErrOrStderr(), zap.InfoLevel)
	o.FindingsFirst = o.Config.Leak.Enabled && o.Config.Memory.Enabled && !o.ShowBlocks && !o.TraceAllocations &&
		!slices.ContainsFunc([]string{"top", "cpu", "off-cpu", "heap", "short-lived", "calls"}, func(flag string) bool { return isOn(cmd.Flags(), flag) })
	if o.Quiet {
		o.Log = o.Log.WithOptions(zap.IncreaseLevel(zap.WarnLevel))
	}
	o.Recording, o.Reports = cmd.OutOrStdout(), cmd.ErrOrStderr()
	if o.output != "-" {
		file, err := o.openOutput(user)
		if err != nil {
			return fmt.Errorf("cannot write the recording: %w", err)
		}
		defer file.Close()
		o.Recording, s.begin = file, file.Begin
		if path == "" {
			o.Reports = cmd.OutOrStdout()
		}
	}
	if err := kernel.CheckHost(); err != nil {
		return err
	}
	s.catchSignals()
	defer signal.Stop(s.signals)
	if path == "" {
		err = s.recordProcesses()
	} else {
		err = s.recordCommand(path, command, user)
	}
	if err != nil {
		return err
	}
	return o.gate.check(cmd, s.recorder.Whole())
}

func (o *recordOptions) openOutput(user *launch.User) (*recorder.File, error) {
	if o.output != "" {
		return recorder.OpenFile(o.output, user, true)
	}
	stem := time.Now().Format("ebpfprof-20060102-150405")
	for o.output = stem + ".jsonl"; ; o.output = fmt.Sprintf("%s-%d.jsonl", stem, time.Now().Nanosecond()) {
		if file, err := recorder.OpenFile(o.output, user, false); !errors.Is(err, os.ErrExist) {
			return file, err
		}
	}
}
