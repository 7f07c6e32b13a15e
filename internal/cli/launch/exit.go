package launch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ExitHold stops a command as it exits, when its handlers have run and its memory is still there. It is a
// uprobe on _exit that sends SIGSTOP, so the command is not traced, and goes on unharmed if this process ends.
type ExitHold struct {
	pid int
	// hit has one entry, which is 1 once the signal has been sent.
	hit     *ebpf.Map
	program *ebpf.Program
	uprobe  link.Link
}

// HoldAtExit is called while the command is at its entry point. The hold outlasts an exec of a program with the
// same C library. The caller must Await and Close it.
func (c *Command) HoldAtExit() (_ *ExitHold, err error) {
	h := &ExitHold{pid: c.Pid}
	defer func() {
		if err != nil {
			h.Close()
		}
	}()
	if h.hit, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1}); err != nil {
		return nil, err
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return nil, err
	}
	if h.program, err = ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.Kprobe, License: "Dual MIT/GPL", Instructions: h.stopper(&namespace)}); err != nil {
		return nil, err
	}
	file, err := link.OpenExecutable(fileWithExit(c.Pid))
	if err != nil {
		return nil, err
	}
	if h.uprobe, err = file.Uprobe("_exit", h.program, &link.UprobeOptions{PID: c.Pid}); errors.Is(err, link.ErrNoSymbol) || errors.Is(err, link.ErrNotSupported) {
		err = errors.New("it has no C library, or is static and stripped")
	}
	return h, err
}

// stopper looks at the pid, since a child from vfork shares its parent's uprobes. It acts only once.
func (h *ExitHold) stopper(namespace *unix.Stat_t) asm.Instructions {
	const ids, pid = -8, -4
	return asm.Instructions{
		asm.LoadImm(asm.R1, int64(unix.Major(namespace.Dev))<<20|int64(unix.Minor(namespace.Dev)), asm.DWord),
		asm.LoadImm(asm.R2, int64(namespace.Ino), asm.DWord),
		asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, ids), asm.Mov.Imm(asm.R4, 8),
		asm.FnGetNsCurrentPidTgid.Call(),
		asm.LoadMem(asm.R0, asm.RFP, pid, asm.Word),
		asm.JNE.Imm(asm.R0, int32(h.pid), "done"),
		asm.LoadMapValue(asm.R1, h.hit.FD(), 0),
		asm.LoadMem(asm.R0, asm.R1, 0, asm.Word),
		asm.JNE.Imm(asm.R0, 0, "done"),
		asm.StoreImm(asm.R1, 0, 1, asm.Word),
		asm.Mov.Imm(asm.R1, int32(unix.SIGSTOP)),
		asm.FnSendSignal.Call(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("done"),
		asm.Return(),
	}
}

// fileWithExit returns the process's C library, or else its executable.
func fileWithExit(pid int) string {
	p, _ := procfs.NewProc(pid)
	mappings, _ := p.ProcMaps()
	for _, m := range mappings {
		name := m.Pathname[strings.LastIndexByte(m.Pathname, '/')+1:]
		if slices.ContainsFunc([]string{"libc.so", "libc-2.", "ld-musl-"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return fmt.Sprintf("/proc/%d/root%s", pid, m.Pathname)
		}
	}
	return fmt.Sprintf("/proc/%d/exe", pid)
}

// Await calls held if the command stops at its exit, and then lets it go on. It returns at once
// if the command has ended in another way. Either way, the command is yet to be waited for.
func (h *ExitHold) Await(held func()) {
	for {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, h.pid, &info, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil)
		const wasStopped = 5 // CLD_STOPPED
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || info.Code != wasStopped {
			return
		}
		// This takes the news of the stop, which may be a user's.
		_ = unix.Waitid(unix.P_PID, h.pid, &info, unix.WSTOPPED|unix.WNOHANG, nil)
		var hit uint32
		if h.hit.Lookup(uint32(0), &hit) == nil && hit != 0 {
			held()
			_ = unix.Kill(h.pid, unix.SIGCONT)
			return
		}
	}
}

// Close takes the uprobe off.
func (h *ExitHold) Close() {
	if h.uprobe != nil {
		_ = h.uprobe.Close()
	}
	_ = h.program.Close()
	_ = h.hit.Close()
}
