// Package image reads the memory, the threads and the files of a process that is being scanned,
// whether it is running or is a core file.
package image

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Image is a process.
type Image interface {
	region.Space
	PID() int
	// Threads returns an error unless it has the registers of all.
	Threads() ([]Thread, error)
	// Progress stays the same for as long as no thread runs.
	Progress() uint64
	// KernelRoots returns the words that the process has given the kernel to keep, which may be pointers.
	KernelRoots() []uint64
	// OpenFile opens the ELF file behind an area. The caller must close it.
	OpenFile(a *process.Area) (*elffile.File, error)
	// Root is where its files lie, or nil.
	Root() *rootfs.Root
	// AreUnreserved is as in region.Request.
	AreUnreserved(thread int, addresses []uint64) map[uint64]bool
}

// Thread is a thread, as of when it last entered the kernel.
type Thread struct {
	ID        int
	Name      string
	Registers []uint64
	// ThreadPointer is next to its thread-local storage.
	StackPointer, ThreadPointer uint64
	IsRunning                   bool
}

// Span is a range of addresses.
type Span = region.Span
