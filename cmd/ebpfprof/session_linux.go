package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/launch"
	"github.com/ebpfprof/ebpfprof/internal/recorder"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

// session is one run of record, from when its options are known to be good.
type session struct {
	cmd     *cobra.Command
	options *recordOptions
	// begin empties the output file.
	begin   func() error
	signals chan os.Signal

	recorder   *recorder.Recorder
	hideStatus func()
	// timeout is nil without a duration.
	timeout <-chan time.Time
}

// catchSignals leaves those alone that are ignored, as under nohup, so that a command
// inherits that. A closed pipe becomes an error of the write.
func (s *session) catchSignals() {
	s.signals = make(chan os.Signal, 8)
	for _, caught := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(caught) {
			signal.Notify(s.signals, caught)
		}
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
}

func (s *session) start() (err error) {
	o := s.options
	if s.recorder, err = recorder.Start(s.cmd.Context(), o.Options); err != nil {
		return err
	}
	// If this fails, so does the first write.
	_ = s.begin()
	if !o.Quiet {
		diagnose(s.cmd, "Recording to %s", o.output)
	}
	s.hideStatus = recorder.ShowStatus(s.cmd.ErrOrStderr(), s.recorder.Status)
	if o.duration > 0 {
		s.timeout = time.After(o.duration)
	}
	return nil
}

func (s *session) stop() error {
	s.hideStatus()
	err := s.recorder.Stop(s.cmd.Context())
	if info, _ := os.Stat(s.options.output); err == nil && !s.options.Quiet && info != nil && info.Mode().IsRegular() && info.Size() > 0 {
		diagnose(s.cmd, "Saved. For a flame graph: ebpfprof report %s --http :8080", s.options.output)
	}
	return err
}

func (s *session) recordProcesses() error {
	// A script's background job starts with SIGINT ignored, and is stopped by it all the same.
	signal.Notify(s.signals, unix.SIGINT)
	var ended <-chan struct{}
	if ids := slices.Concat(s.options.pids, s.options.threads); len(ids) > 0 {
		ended = whenEnded(ids)
	}
	if err := s.start(); err != nil {
		return err
	}
	select {
	case <-s.signals:
	case <-s.timeout:
	case <-s.recorder.Interrupted:
	case <-ended:
	}
	// A second Ctrl-C does not wait for the last interval.
	signal.Stop(s.signals)
	return s.stop()
}

func (s *session) recordCommand(path string, args []string, user *launch.User) error {
	command, err := launch.Start(path, args, user)
	if err != nil {
		status := launch.EndedError(cannotRun)
		errors.As(err, &status)
		return exitError{int(status), fmt.Errorf("%s cannot be run: %w", args[0], err)}
	}
	signal.Notify(s.signals, unix.SIGINT)
	s.options.Config.Include = []ebpfprofreceiver.Rule{{PID: &command.Pid}}
	if err := s.start(); err != nil {
		command.Abandon()
		return err
	}
	if err := command.Release(); err != nil {
		return errors.Join(err, s.stop())
	}
	exited := make(chan int)
	go func() { exited <- command.Wait() }()

	// The command outlives a recording that cannot be written.
	var failure error
	stop, interrupted, timedOut := s.stop, s.recorder.Interrupted, false
	stopEarly := func() {
		failure, stop, interrupted = errors.Join(failure, stop()), func() error { return nil }, nil
	}
	for {
		select {
		case received := <-s.signals:
			command.Forward(received)
		case <-interrupted:
			if stopEarly(); failure != nil {
				diagnose(s.cmd, "The recording has stopped, and the command goes on")
			}
		case <-s.timeout:
			stopEarly()
			timedOut = command.Signal(unix.SIGTERM) == nil
		case status := <-exited:
			signal.Stop(s.signals)
			stopEarly()
			if timedOut && status == 128+int(unix.SIGTERM) {
				status = 0
			}
			if status == 0 {
				return failure
			}
			return exitError{status, failure}
		}
	}
}
