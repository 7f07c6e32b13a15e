package process

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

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

// ReadScattered fills each buffer from its address in a process, and returns
// which could be read.
func ReadScattered(pid int, addresses []uint64, buffers [][]byte) []bool {
	const maxVectors = 1024
	local, remote := make([]unix.Iovec, len(buffers)), make([]unix.RemoteIovec, len(buffers))
	for i, buffer := range buffers {
		local[i] = unix.Iovec{Base: &buffer[0], Len: uint64(len(buffer))}
		remote[i] = unix.RemoteIovec{Base: uintptr(addresses[i]), Len: len(buffer)}
	}
	ok := make([]bool, len(buffers))
	for i := 0; i < len(buffers); {
		end := min(i+maxVectors, len(buffers))
		n, err := unix.ProcessVMReadv(pid, local[i:end], remote[i:end], 0)
		if err != nil && !errors.Is(err, unix.EFAULT) {
			break
		}
		for ; i < end && n >= len(buffers[i]); i++ {
			ok[i], n = true, n-len(buffers[i])
		}
		// The kernel stops at the first that it cannot read.
		if i < end {
			i++
		}
	}
	return ok
}

// CPUTime returns what all threads of a process have used, or 0 if it has gone.
// That of a running thread is only as fresh as the last timer tick.
func CPUTime(pid int) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(pid)<<3|schedulerClock, &used)
	return time.Duration(used.Nano())
}
