package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/cli/launch"
	"github.com/ebpfprof/ebpfprof/internal/cli/recorder"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

const snapshotPatience = 2 * time.Second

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

// catchSignals leaves SIGHUP and SIGINT alone if they are ignored, as under nohup, so
// that a command inherits that. Go's runtime has replaced the others already. A closed
// pipe becomes an error of the write.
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
	s.hideStatus = recorder.ShowStatus(s.cmd.ErrOrStderr(), s.recorder.Status, s.recorder.Findings)
	if o.duration > 0 {
		s.timeout = time.After(o.duration)
	}
	return nil
}

func (s *session) stop() error {
	s.hideStatus()
	err := s.recorder.Stop(s.cmd.Context())
	if info, _ := os.Stat(s.options.output); err == nil && !s.options.Quiet && info != nil && info.Mode().IsRegular() && info.Size() > 0 {
		diagnose(s.cmd, "Saved. For a page: ebpfprof report %s --format html -o FILE", s.options.output)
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
	s.options.EndWithReports = true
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
	hold := s.holdAtExit(command)
	if hold != nil {
		defer hold.Close()
	}
	if err := command.Release(); err != nil {
		return errors.Join(err, s.stop())
	}
	return s.follow(command, hold)
}

// holdAtExit returns nil unless the command is to be scanned as it exits, and can be.
func (s *session) holdAtExit(command *launch.Command) *launch.ExitHold {
	if !s.options.Config.Scan.Enabled {
		return nil
	}
	hold, err := command.HoldAtExit()
	if err != nil && !s.options.Quiet {
		diagnose(s.cmd, "The command's heap will not be scanned as it exits: %s", oneLine(err))
	}
	return hold
}

func (s *session) scanAtExit(pid int) {
	slow := time.AfterFunc(2*time.Second, func() { diagnose(s.cmd, "The command is held at its exit while its heap is scanned") })
	defer slow.Stop()
	if err := s.recorder.Scan(pid); err != nil {
		diagnose(s.cmd, "The command's heap could not be scanned as it exited: %s", oneLine(err))
	}
}

// follow records until the command ends. Signals do not wait for reports, which a pager may hold up.
func (s *session) follow(command *launch.Command, hold *launch.ExitHold) error {
	var status int
	var bySignal, timedOut bool
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if hold != nil {
			hold.Await(func() { s.scanAtExit(command.Pid) })
		}
		status, bySignal = command.Wait()
	}()
	go func() {
		defer signal.Stop(s.signals)
		for {
			select {
			case received := <-s.signals:
				command.Forward(received)
			case <-exited:
				return
			}
		}
	}()

	stop, terminate := sync.OnceValue(s.stop), sync.OnceFunc(func() { _ = command.Signal(unix.SIGTERM) })
	for running := true; running; {
		select {
		case <-s.recorder.Interrupted:
			diagnose(s.cmd, "The recording has stopped, and the command goes on: %s", oneLine(stop()))
		case <-s.timeout:
			timedOut = true
			// The last snapshot is the first thing that stop takes.
			time.AfterFunc(snapshotPatience, terminate)
			_ = stop()
			terminate()
		case <-exited:
			running = false
		}
	}
	failure := stop()
	switch {
	case status == 0 || timedOut && bySignal && status == 128+int(unix.SIGTERM):
		return failure
	case bySignal && status == 128+int(unix.SIGINT) && failure == nil:
		// A shell ends a loop only if its child died of the signal.
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second)
	}
	return exitError{status, failure}
}
