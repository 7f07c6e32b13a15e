package process

import (
	"errors"
	"fmt"
	"io"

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
