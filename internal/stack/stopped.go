package stack

import (
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// ResolveStopped is Resolve for a walk that began wherever a thread entered the
// kernel. Its first pc is one past the thread's, so that it can share the rules
// of return addresses.
func (r *Resolver) ResolveStopped(p *process.Process, s kernel.Sample, probe string) []byte {
	s, from := stopped(s)
	return r.resolve(p, s, probe, from)
}

// PrepareStopped is Prepare for ResolveStopped.
func (r *Resolver) PrepareStopped(p *process.Process, s kernel.Sample) error {
	s, from := stopped(s)
	return r.prepare(p, s, from)
}

func stopped(s kernel.Sample) (kernel.Sample, start) {
	if len(s.User) > 0 {
		return s, start{atCall: true, teach: true}
	}
	return atOwnPC(s), start{teach: true}
}

// ResolveBlocked is ResolveStopped for a sample that has registers and no stack
// pages. It reads those from the thread, so the result holds only if the thread
// has not run since the sample.
func (r *Resolver) ResolveBlocked(p *process.Process, s kernel.Sample, probe string) []byte {
	return r.resolve(p, atOwnPC(s), probe, start{teach: true, live: true})
}

// PrepareBlocked is Prepare for ResolveBlocked.
func (r *Resolver) PrepareBlocked(p *process.Process, s kernel.Sample) error {
	return r.prepare(p, atOwnPC(s), start{teach: true, live: true})
}

// atOwnPC returns a copy of the sample whose pc is the thread's own, not one past it. The
// original is in the ring buffer, and must not change.
func atOwnPC(s kernel.Sample) kernel.Sample {
	header := *s.SharedSample
	header.Pc--
	s.SharedSample = &header
	return s
}

// liveStack reads a thread's memory a page at a time, as a walk comes to it.
type liveStack struct {
	addressSpace
	tid int
	// sample keeps the pages, for a walk that has to be tried again.
	sample *stackCopy
}

// Word implements unwind.Memory.
func (l liveStack) Word(address uint64) (uint64, bool) {
	page := address &^ uint64(kernel.PageSize-1)
	if page == 0 || address-page > uint64(kernel.PageSize-8) || l.waiter.Err() != nil {
		return 0, false
	}
	read := l.sample.live[page]
	if read == nil {
		if l.sample.live == nil {
			l.sample.live = map[uint64]*slowio.Job[[]byte]{}
		}
		read = slowio.Start(func() ([]byte, error) { return process.ReadMemory(l.tid, page, kernel.PageSize) })
		l.sample.live[page] = read
		read.Await(l.process.Allowance())
	}
	if !read.IsDone() {
		_ = l.waiter.Note(slowio.ErrPending)
		return 0, false
	}
	bytes, err := read.Result()
	if l.waiter.Note(err) != nil {
		return 0, false
	}
	return binary.NativeEndian.Uint64(bytes[address-page:]), true
}
