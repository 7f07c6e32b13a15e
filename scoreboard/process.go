package main

import (
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const patienceToEnd = 20 * time.Second

// A process leads a group of its own, so that it can be ended with all that it started.
type process struct {
	pid   int
	ended chan struct{}
}

// startProcess starts a command, and sends its name to endings when it ends.
func startProcess(name string, cmd *exec.Cmd, endings chan<- string) (*process, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the %s: %w", name, err)
	}
	p := &process{pid: cmd.Process.Pid, ended: make(chan struct{})}
	go func() {
		// How it ended is in its log.
		_ = cmd.Wait()
		close(p.ended)
		endings <- name
	}()
	return p, nil
}

// end asks the group to end, waits for its leader, and kills what is left.
func (p *process) end() {
	_ = syscall.Kill(-p.pid, syscall.SIGTERM)
	select {
	case <-p.ended:
	case <-time.After(patienceToEnd):
	}
	_ = syscall.Kill(-p.pid, syscall.SIGKILL)
	<-p.ended
}

// followers returns the other processes of the group.
func (p *process) followers() []int {
	// Without /proc there is no growth to see, which fails the case.
	all, _ := procfs.AllProcs()
	var pids []int
	for _, other := range all {
		if group, err := syscall.Getpgid(other.PID); err == nil && group == p.pid && other.PID != p.pid {
			pids = append(pids, other.PID)
		}
	}
	return pids
}

// memoryOf returns the anonymous, shared and swapped bytes of those processes that still run.
func memoryOf(pids []int) int64 {
	var total uint64
	for _, pid := range pids {
		if proc, err := procfs.NewProc(pid); err == nil {
			status, _ := proc.NewStatus()
			total += status.RssAnon + status.RssShmem + status.VmSwap
		}
	}
	return int64(total)
}
