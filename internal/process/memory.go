package process

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// maxSpan bounds the bytes that one read takes for several pieces.
const maxSpan = 64 << 10

// Memory reads a process without stopping it. A read can wait for the target's
// address-space lock or for a page fault, so each may fail with slowio.ErrTimeout.
//
// It uses /proc/PID/mem. process_vm_readv pins the pages that it reads, which gives
// the target a copy of each that it has shared with its family since a fork.
type Memory struct {
	thread int
	// file is nil if the collector may not open it, for want of CAP_DAC_READ_SEARCH.
	// process_vm_readv is then the only way.
	file *os.File
}

func openMemory(thread int) (*Memory, error) {
	path := "/proc/" + strconv.Itoa(thread) + "/mem"
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrPermission) {
		return &Memory{thread: thread}, nil
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Memory{thread, os.NewFile(uintptr(fd), path)}, nil
}

// OpenMemory returns the memory of the process that has the thread. The caller must Close it.
func OpenMemory(thread int) (*Memory, error) {
	return slowio.Call(slowio.Source{Thread: thread}, func() (*Memory, error) { return openMemory(thread) }, (*Memory).Close)
}

// Close releases the memory.
func (m *Memory) Close() {
	if m.file != nil {
		_ = m.file.Close()
	}
}

// read fills p. It has no deadline.
func (m *Memory) read(p []byte, address uint64) (err error) {
	switch {
	case len(p) == 0:
	case address > math.MaxInt64:
		err = unix.EFAULT
	case m.file != nil:
		_, err = m.file.ReadAt(p, int64(address))
	default:
		var n int
		n, err = unix.ProcessVMReadv(m.thread,
			[]unix.Iovec{{Base: &p[0], Len: uint64(len(p))}},
			[]unix.RemoteIovec{{Base: uintptr(address), Len: len(p)}}, 0)
		if err == nil && n < len(p) {
			err = io.ErrUnexpectedEOF
		}
	}
	if err != nil {
		return fmt.Errorf("read %d bytes at %#x in pid %d: %w", len(p), address, m.thread, err)
	}
	return nil
}

// Gather fills p with equal pieces, one from each address.
func (m *Memory) Gather(p []byte, addresses ...uint64) error {
	size, addresses := len(p)/len(addresses), append([]uint64(nil), addresses...)
	pieces, err := slowio.Call(slowio.Source{Thread: m.thread}, func() ([]byte, error) { return m.gather(size, addresses) }, nil)
	copy(p, pieces)
	return err
}

// gather reads neighbours with one system call, where that touches no further page.
func (m *Memory) gather(size int, addresses []uint64) ([]byte, error) {
	pieces, page := make([]byte, 0, size*len(addresses)), uint64(os.Getpagesize())
	var span []byte
	for len(addresses) > 0 {
		first, count := addresses[0], 1
		for count < len(addresses) && addresses[count] > addresses[count-1] &&
			addresses[count]-addresses[count-1] <= page && addresses[count]-first < maxSpan {
			count++
		}
		span = append(span[:0], make([]byte, int(addresses[count-1]-first)+size)...)
		if err := m.read(span, first); err != nil {
			return nil, err
		}
		for _, address := range addresses[:count] {
			pieces = append(pieces, span[address-first:][:size]...)
		}
		addresses = addresses[count:]
	}
	return pieces, nil
}

// readOnce opens a process's memory for one call on a worker.
func readOnce[T any](thread int, read func(*Memory) (T, error)) (T, error) {
	return slowio.Call(slowio.Source{Thread: thread}, func() (none T, _ error) {
		m, err := openMemory(thread)
		if err != nil {
			return none, err
		}
		defer m.Close()
		return read(m)
	}, nil)
}

// ReadFunc fills p from an address.
type ReadFunc = func(p []byte, address uint64) error

// WithMemory has a worker make many reads of the process that has the thread. They have one deadline together.
func WithMemory[T any](thread int, work func(ReadFunc) T) (T, error) {
	return readOnce(thread, func(m *Memory) (T, error) { return work(m.read), nil })
}

// ReadMemory returns size bytes from an address in the process that has the thread.
func ReadMemory(thread int, address uint64, size int) ([]byte, error) {
	return readOnce(thread, func(m *Memory) ([]byte, error) {
		bytes := make([]byte, size)
		return bytes, m.read(bytes, address)
	})
}

// ReadScattered fills each buffer from its address in a process, and returns which
// could be read. It returns nil if the process did not answer in time or descriptors
// ran out, which says nothing of the addresses.
func ReadScattered(pid int, addresses []uint64, buffers [][]byte) []bool {
	const perCall = 1024
	type piece struct {
		address uint64
		bytes   []byte
		ok      bool
	}
	ok := make([]bool, len(buffers))
	for first := 0; first < len(buffers); first += perCall {
		pieces := make([]piece, min(perCall, len(buffers)-first))
		for i := range pieces {
			pieces[i] = piece{address: addresses[first+i], bytes: make([]byte, len(buffers[first+i]))}
		}
		read, err := readOnce(pid, func(m *Memory) ([]piece, error) {
			for i := range pieces {
				pieces[i].ok = m.read(pieces[i].bytes, pieces[i].address) == nil
			}
			return pieces, nil
		})
		if errors.Is(err, slowio.ErrTimeout) || descriptors.RanOut(err) {
			return nil
		}
		for i, p := range read {
			ok[first+i] = p.ok
			copy(buffers[first+i], p.bytes)
		}
	}
	return ok
}
