package kernel

import (
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Array is a BPF array mapped into the collector's memory. The programs use it
// at the same time, so shared fields need atomic access.
type Array[T any] struct {
	Items  []T
	memory []byte
}

// MapArray maps an array that was created with BPF_F_MMAPABLE.
func MapArray[T any](m *ebpf.Map) (*Array[T], error) {
	page := os.Getpagesize()
	size := (int(m.MaxEntries()*m.ValueSize()) + page - 1) / page * page
	memory, err := unix.Mmap(m.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", m, err)
	}
	return &Array[T]{Items: unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), m.MaxEntries()), memory: memory}, nil
}

// Close unmaps the array. It accepts nil.
func (a *Array[T]) Close() {
	if a != nil {
		_ = unix.Munmap(a.memory)
	}
}
