package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"
)

// The statuses that a shell gives for a command that cannot be run, or found.
const cannotRun, notFound = 126, 127

func requireProcess(pid int) error {
	owner, err := ownerOf(pid)
	if err != nil {
		return fmt.Errorf("--pid %d: no such process", pid)
	}
	if owner != pid {
		return fmt.Errorf("--pid %d: that is a thread of process %d", pid, owner)
	}
	return nil
}

// ownerOf returns the process of a thread. It fails if that has ended.
func ownerOf(thread int) (int, error) {
	p, err := procfs.NewProc(thread)
	if err != nil {
		return 0, err
	}
	status, err := p.NewStatus()
	if err == nil && startOf(status.TGID) == nil {
		err = fs.ErrNotExist
	}
	return status.TGID, err
}

// startOf returns what tells a process or thread from a later one with its id, or nil
// if it has ended. A main thread that exits before the others stays as a zombie.
func startOf(id int) *uint64 {
	p, err := procfs.NewProc(id)
	if err != nil {
		return nil
	}
	stat, err := p.Stat()
	if err != nil || stat.State == "Z" && stat.NumThreads <= 1 {
		return nil
	}
	return &stat.Starttime
}

// whenEnded returns a channel that is closed once all of the processes or threads have ended.
func whenEnded(ids []int) <-chan struct{} {
	starts := map[int]*uint64{}
	for _, id := range ids {
		starts[id] = startOf(id)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for id, start := range starts {
			for now := start; now != nil && *now == *start; now = startOf(id) {
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
	return ended
}

func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return "", exitError{notFound, fmt.Errorf("%s: command not found", name)}
	}
	// The user has put the working directory on the PATH.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", exitError{cannotRun, fmt.Errorf("%s cannot be run: %w", name, errors.Unwrap(err))}
	}
	return path, nil
}
