// Package launch starts a command, and holds it before its own code runs.
package launch

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Command is a child process that has this one's standard streams.
type Command struct {
	*os.Process
	// proceed is closed to let the command go, which released then reports on.
	proceed  chan struct{}
	released chan error
}

// EndedError is the exit status of a command that never got to its entry point, as
// when a library is missing.
type EndedError int

func (e EndedError) Error() string {
	return fmt.Sprintf("it ended with status %d while it was being loaded", int(e))
}

// Start returns when the command is at its ELF entry point, with its libraries loaded.
// It runs as the given user, unless that is nil. The caller must Release or Abandon it.
func Start(path string, args []string, as *User) (*Command, error) {
	attributes := &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Sys: &syscall.SysProcAttr{Ptrace: true}}
	if as != nil {
		attributes.Sys.Credential, attributes.Env = &as.Credential, as.environment(os.Environ())
	}
	c, held := &Command{proceed: make(chan struct{}), released: make(chan error, 1)}, make(chan error)
	go func() {
		// The tracer is a thread, not a process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := c.hold(path, args, attributes)
		if held <- err; err == nil {
			<-c.proceed
			c.released <- unix.PtraceDetach(c.Pid)
		}
	}()
	return c, <-held
}

func (c *Command) hold(path string, args []string, attributes *os.ProcAttr) (err error) {
	if c.Process, err = os.StartProcess(path, args, attributes); err != nil {
		return errors.Unwrap(err)
	}
	if err = runToEntry(c.Pid); err != nil && !errors.As(err, new(EndedError)) {
		_ = c.Kill()
		_, _ = c.Process.Wait()
	}
	return err
}

// Release lets the command run. It is not traced from then on.
func (c *Command) Release() error {
	close(c.proceed)
	// If it has been killed meanwhile, Wait tells.
	if err := <-c.released; err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("let the command run: %w", err)
	}
	return nil
}

// Abandon ends a command that is still held.
func (c *Command) Abandon() {
	_ = c.Kill()
	_ = c.Release()
	c.Wait()
}

// Wait returns the exit status as a shell would: 128 plus the signal, if one ended it.
func (c *Command) Wait() (status int, bySignal bool) {
	state, err := c.Process.Wait()
	if err != nil {
		return 1, false
	}
	end, _ := state.Sys().(syscall.WaitStatus)
	return shellStatus(unix.WaitStatus(end)), end.Signaled()
}

func shellStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// Forward passes on a signal that this process got, unless the terminal has sent it
// to the command too.
func (c *Command) Forward(signal os.Signal) {
	if signal != unix.SIGINT && signal != unix.SIGQUIT || !c.isInForeground() {
		_ = c.Signal(signal)
	}
}

func (c *Command) isInForeground() bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(terminal) }()
	foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	group, _ := unix.Getpgid(c.Pid)
	return err == nil && int(foreground) == group && group == unix.Getpgrp()
}
