package process

import (
	"fmt"
	"io"
	"strconv"

	"golang.org/x/sys/unix"
)

// ReadMemory fills p from an address in a process, without stopping it.
func ReadMemory(pid int, address uint64, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	n, err := unix.ProcessVMReadv(pid,
		[]unix.Iovec{{Base: &p[0], Len: uint64(len(p))}},
		[]unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
	if err == nil && n < len(p) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("read %d bytes at %#x in pid %d: %w", len(p), address, pid, err)
	}
	return nil
}

// MemoryUse is how much memory a process holds, in bytes.
type MemoryUse struct {
	// Anonymous is resident or swapped out. Mapped is the whole address space.
	Anonymous, Mapped int64
}

// MemoryUse returns false if the process has gone.
func (p *Process) MemoryUse() (use MemoryUse, ok bool) {
	for key, values := range p.status() {
		kilobytes, _ := strconv.ParseInt(values[0], 10, 64)
		switch key {
		case "RssAnon", "VmSwap":
			use.Anonymous += kilobytes << 10
		case "VmSize":
			use.Mapped, ok = kilobytes<<10, true
		}
	}
	return use, ok && p.IsCurrent()
}

// IsAlive reports whether the process still has its memory, which it gives up
// before its exit is reported.
func (p *Process) IsAlive() bool {
	_, ok := p.MemoryUse()
	return ok
}
