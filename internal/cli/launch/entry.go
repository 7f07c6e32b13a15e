package launch

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// breakpoint is at the entry point of a traced process.
type breakpoint struct {
	address  uintptr
	original []byte
}

// trap returns the instruction, and how far it moves the program counter.
func trap() (code []byte, advance uint64) {
	if runtime.GOARCH == "arm64" {
		return []byte{0, 0, 0x20, 0xd4}, 0
	}
	return []byte{0xcc}, 1
}

func awaitStop(pid int) (status unix.WaitStatus, err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, &status, unix.WALL, nil)
	}
	if err == nil && !status.Stopped() {
		err = EndedError(shellStatus(status))
	}
	return status, err
}

// runToEntry takes a process that is about to stop after its exec. The constructors of
// its libraries run on the way, and may fork, exec or get signals.
func runToEntry(pid int) error {
	if _, err := awaitStop(pid); err != nil {
		return err
	}
	if err := unix.PtraceSetOptions(pid, unix.PTRACE_O_EXITKILL|unix.PTRACE_O_TRACEEXEC|unix.PTRACE_O_TRACEFORK); err != nil {
		return fmt.Errorf("trace it: %w", err)
	}
	b, err := setBreakpoint(pid)
	for signal := 0; err == nil && b != nil; {
		if err = unix.PtraceCont(pid, signal); err != nil {
			break
		}
		var status unix.WaitStatus
		if status, err = awaitStop(pid); err != nil {
			break
		}
		switch signal = 0; {
		case status.TrapCause() == unix.PTRACE_EVENT_EXEC:
			b, err = setBreakpoint(pid)
		case status.TrapCause() == unix.PTRACE_EVENT_FORK:
			err = b.spareChild(pid)
		case status.StopSignal() == unix.SIGTRAP && b.isHit(pid):
			return b.rewind(pid)
		default:
			signal = int(status.StopSignal())
		}
	}
	return err
}

// setBreakpoint returns nil for a 32-bit program, which is held where it is.
func setBreakpoint(pid int) (*breakpoint, error) {
	executable, err := os.Open(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return nil, err
	}
	defer executable.Close()
	var ident [elf.EI_NIDENT]byte
	if _, err := io.ReadFull(executable, ident[:]); err != nil || elf.Class(ident[elf.EI_CLASS]) != elf.ELFCLASS64 {
		return nil, err
	}
	vector, err := os.ReadFile(fmt.Sprintf("/proc/%d/auxv", pid))
	if err != nil {
		return nil, err
	}
	const atEntry = 9
	code, _ := trap()
	b := &breakpoint{original: make([]byte, len(code))}
	for pair := range slices.Chunk(vector, 16) {
		if binary.NativeEndian.Uint64(pair) == atEntry {
			b.address = uintptr(binary.NativeEndian.Uint64(pair[8:]))
		}
	}
	if _, err = unix.PtracePeekText(pid, b.address, b.original); err == nil {
		_, err = unix.PtracePokeText(pid, b.address, code)
	}
	if err != nil {
		return nil, fmt.Errorf("put a breakpoint at its entry point: %w", err)
	}
	return b, nil
}

func (b *breakpoint) isHit(pid int) bool {
	var registers unix.PtraceRegs
	_, advance := trap()
	return unix.PtraceGetRegs(pid, &registers) == nil && registers.PC() == uint64(b.address)+advance
}

func (b *breakpoint) rewind(pid int) error {
	var registers unix.PtraceRegs
	if err := unix.PtraceGetRegs(pid, &registers); err != nil {
		return err
	}
	registers.SetPC(uint64(b.address))
	_, err := unix.PtracePokeText(pid, b.address, b.original)
	return errors.Join(err, unix.PtraceSetRegs(pid, &registers))
}

// spareChild takes the breakpoint out of a process that has just been forked, and lets it go.
func (b *breakpoint) spareChild(parent int) error {
	child, err := unix.PtraceGetEventMsg(parent)
	if err != nil {
		return err
	}
	if _, ended := awaitStop(int(child)); ended == nil {
		_, err = unix.PtracePokeText(int(child), b.address, b.original)
		err = errors.Join(err, unix.PtraceDetach(int(child)))
	}
	return err
}
