package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// publishEvery is how many bytes are read before their room is given back.
const publishEvery = 8 << 10

// Ring reads the BPF ring buffer. Unlike cilium/ebpf's reader it copies
// nothing, waits for perf events too, and does not spin on a record whose
// writer has been preempted.
type Ring struct {
	consumerPage, producerPages []byte
	consumed, produced          *uint64
	// data is the buffer twice in a row, so that no record wraps.
	data   []byte
	asleep *uint32
	// poller owns epoll.
	poller           *os.File
	epoll, interrupt int
	stopped          atomic.Bool
}

func openRing(m *ebpf.Map, asleep *uint32) (_ *Ring, err error) {
	r := &Ring{asleep: asleep, interrupt: -1}
	defer func() {
		if err != nil {
			r.close()
			err = Explain("open the ring buffer", err)
		}
	}()
	page := os.Getpagesize()
	if r.consumerPage, err = unix.Mmap(m.FD(), 0, page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return nil, err
	}
	if r.producerPages, err = unix.Mmap(m.FD(), int64(page), page+2*int(m.MaxEntries()), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return nil, err
	}
	r.consumed = (*uint64)(unsafe.Pointer(&r.consumerPage[0]))
	r.produced = (*uint64)(unsafe.Pointer(&r.producerPages[0]))
	r.data = r.producerPages[page:]
	if r.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	// Go polls the descriptors that do not block.
	if err = unix.SetNonblock(r.epoll, true); err == nil {
		r.poller = os.NewFile(uintptr(r.epoll), "epoll")
		err = r.poller.SetReadDeadline(time.Time{})
	}
	if err != nil {
		return nil, err
	}
	if r.interrupt, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, err
	}
	return r, errors.Join(r.Watch(m.FD()), r.Watch(r.interrupt))
}

// Watch makes Serve drain when fd becomes readable, until fd is closed.
func (r *Ring) Watch(fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	if err := unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return fmt.Errorf("watch descriptor %d: %w", fd, err)
	}
	return nil
}

// Drain passes on the records that were begun before the call. It returns false
// if it had to stop at one that is still being written.
func (r *Ring) Drain(handle func(Record)) bool {
	mask := uint64(len(r.data)/2 - 1)
	end := atomic.LoadUint64(r.produced)
	at := atomic.LoadUint64(r.consumed)
	// Writers read the position, and miss their cache each time that it changes.
	defer func() { atomic.StoreUint64(r.consumed, at) }()
	for published := at; at < end; {
		record := r.data[at&mask:]
		header := atomic.LoadUint32((*uint32)(unsafe.Pointer(&record[0])))
		if header&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			return false
		}
		size := unix.BPF_RINGBUF_HDR_SZ + uint64(header&^unix.BPF_RINGBUF_DISCARD_BIT)
		if header&unix.BPF_RINGBUF_DISCARD_BIT == 0 {
			handle(record[unix.BPF_RINGBUF_HDR_SZ:size:size])
		}
		if at += (size + 7) &^ 7; at-published >= publishEvery {
			published = at
			atomic.StoreUint64(r.consumed, at)
		}
	}
	return true
}

// Serve calls drain whenever there is reason to, and at least once in limit, until Stop.
//
// It sleeps in Go's own poller. A thread that blocked in epoll_wait would have the
// runtime's monitor wake some sixty times after each drain, which costs far more than it.
func (r *Ring) Serve(limit time.Duration, drain func()) {
	conn, _ := r.poller.SyscallConn() // It fails only for a nil file.
	// Readiness is forgotten when Read begins, and kept between its calls of this.
	turn := func(uintptr) (done bool) {
		atomic.StoreUint32(r.asleep, 0)
		var events [16]unix.EpollEvent
		for n := len(events); n == len(events); {
			n, _ = unix.EpollWait(r.epoll, events[:], 0)
		}
		if r.stopped.Load() {
			return true
		}
		drain()
		atomic.StoreUint32(r.asleep, 1)
		sleep := limit
		// Records sent while the flag was clear rang no bell, however urgent.
		if atomic.LoadUint64(r.produced) != atomic.LoadUint64(r.consumed) {
			sleep = time.Millisecond
		}
		_ = r.poller.SetReadDeadline(time.Now().Add(sleep))
		return false
	}
	for errors.Is(conn.Read(turn), os.ErrDeadlineExceeded) {
		_ = r.poller.SetReadDeadline(time.Time{})
	}
}

// Stop makes Serve return.
func (r *Ring) Stop() {
	r.stopped.Store(true)
	_, _ = unix.Write(r.interrupt, binary.NativeEndian.AppendUint64(nil, 1))
}

func (r *Ring) close() {
	_ = unix.Munmap(r.consumerPage)
	_ = unix.Munmap(r.producerPages)
	_ = r.poller.Close()
	_ = unix.Close(r.interrupt)
}
