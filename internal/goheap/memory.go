package goheap

import (
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// maxGather is how many pieces one system call can read.
const maxGather = 1024

// Memory is an address space.
type Memory interface {
	// Gather fills p with equal pieces, one from each of 1 to 1,024 addresses.
	Gather(p []byte, addresses ...uint64) error
}

// Process is the Memory of the process that has a thread of this id.
type Process int

// Gather implements Memory, without stopping the process.
func (id Process) Gather(p []byte, addresses ...uint64) error {
	remote := make([]unix.RemoteIovec, len(addresses))
	for i, address := range addresses {
		remote[i] = unix.RemoteIovec{Base: uintptr(address), Len: len(p) / len(addresses)}
	}
	n, err := unix.ProcessVMReadv(int(id), []unix.Iovec{{Base: &p[0], Len: uint64(len(p))}}, remote, 0)
	if err == nil && n < len(p) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("read the memory of pid %d: %w", id, err)
	}
	return nil
}
