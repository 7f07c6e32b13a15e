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
	"golang.org/x/time/rate"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

const (
	// publishEvery is how many bytes are read before their room is given back.
	publishEvery = 8 << 10
	// A reader that may rest does so once it has been woken more often than this.
	wakeUpsPerSecond, wakeUpsAtOnce = 10, 200
)

// Ring reads the BPF ring buffer. Unlike cilium/ebpf's reader it copies
// nothing, waits for perf events too, and does not spin on a record whose
// writer has been preempted.
type Ring struct {
	consumerPage, producerPages []byte
	consumed, produced          *uint64
	// data is the buffer twice in a row, so that no record wraps.
	data []byte
	// state is a bpf.SharedReaderState, which the writers read.
	state *uint32
	// poller owns epoll. watched is a second epoll within it, with the descriptors of Watch.
	poller                    *os.File
	epoll, watched, interrupt int
	// asleep is set while Serve waits.
	asleep, stopped atomic.Bool
}

// OpenRing maps a ring buffer. state is the word of shared memory in which its
// programs look up what the reader is doing.
func OpenRing(m *ebpf.Map, state *uint32) (_ *Ring, err error) {
	r := &Ring{state: state, watched: -1, interrupt: -1}
	defer func() {
		if err != nil {
			r.Close()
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
	if r.watched, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	return r, errors.Join(watch(r.epoll, m.FD()), watch(r.epoll, r.interrupt), watch(r.epoll, r.watched))
}

// Watch makes Serve drain when fd becomes readable, until fd is closed.
func (r *Ring) Watch(fd int) error { return watch(r.watched, fd) }

func watch(epoll, fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &event); err != nil {
		return fmt.Errorf("watch descriptor %d: %w", fd, err)
	}
	return nil
}

// setResting keeps the descriptors of Watch from waking the reader, or lets them again.
func (r *Ring) setResting(resting bool) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}
	if resting {
		event.Events = unix.EPOLLET
	}
	_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_MOD, r.watched, &event) // Both descriptors are open.
}

// Drain passes on the records that were begun before the call. It returns false
// if it had to stop at one that is still being written.
func (r *Ring) Drain(handle func(Record)) bool {
	mask := uint64(len(r.data)/2 - 1)
	end := atomic.LoadUint64(r.produced)
	at := atomic.LoadUint64(r.consumed)
	// Writers read the position, and miss their cache each time that it changes.
	defer func() {
		atomic.StoreUint64(r.consumed, at)
		// A writer has rung for Serve, which finds no reason to wake in a ring that another
		// caller has emptied. No writer would ring again.
		if r.asleep.Load() && atomic.LoadUint32(r.state) == uint32(bpf.SharedReaderStateREADER_AWAKE) {
			r.wake()
		}
	}()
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
		at += (size + 7) &^ 7
		if at-published >= publishEvery {
			published = at
			atomic.StoreUint64(r.consumed, at)
		}
	}
	return true
}

// Serve calls drain whenever there is reason to, and at the latest after the time that it returns, until Stop.
// If it is woken too often, it leaves what can wait for the length of a rest. A rest of 0 turns that off.
//
// It sleeps in Go's own poller. A thread that blocked in epoll_wait would have the
// runtime's monitor wake some sixty times after each drain, which costs far more than it.
func (r *Ring) Serve(rest time.Duration, drain func() (limit time.Duration)) {
	wakeUps, resting := rate.NewLimiter(wakeUpsPerSecond, wakeUpsAtOnce), false
	conn, _ := r.poller.SyscallConn() // It fails only for a nil file.
	// Readiness is forgotten when Read begins, and kept between its calls of this.
	turn := func(uintptr) (done bool) {
		r.asleep.Store(false)
		atomic.StoreUint32(r.state, uint32(bpf.SharedReaderStateREADER_AWAKE))
		var events [16]unix.EpollEvent
		for n := len(events); n == len(events); {
			n, _ = unix.EpollWait(r.epoll, events[:], 0)
		}
		if r.stopped.Load() {
			return true
		}
		limit := drain()
		if tired := rest > 0 && !wakeUps.Allow(); tired != resting {
			resting = tired
			r.setResting(resting)
		}
		state, sleep := bpf.SharedReaderStateREADER_ASLEEP, limit
		if resting {
			state, sleep = bpf.SharedReaderStateREADER_RESTING, rest
		}
		r.asleep.Store(true)
		atomic.StoreUint32(r.state, uint32(state))
		// Records sent while the reader was awake rang no bell, however urgent. In a flood there
		// always are some, and they wait for the end of the rest.
		if !resting && atomic.LoadUint64(r.produced) != atomic.LoadUint64(r.consumed) {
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
	r.wake()
}

func (r *Ring) wake() { _, _ = unix.Write(r.interrupt, binary.NativeEndian.AppendUint64(nil, 1)) }

// Close releases the ring. Nothing may use it any more.
func (r *Ring) Close() {
	_ = unix.Munmap(r.consumerPage)
	_ = unix.Munmap(r.producerPages)
	_ = r.poller.Close()
	_ = unix.Close(r.watched)
	_ = unix.Close(r.interrupt)
}
