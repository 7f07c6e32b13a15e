package stack

import (
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// ResolveStopped is Resolve for a walk that began wherever a thread entered the
// kernel. Its first pc is one past the thread's, so that it can share the rules
// of return addresses.
func (r *Resolver) ResolveStopped(p *process.Process, s kernel.Sample, probe string) []byte {
	if len(s.User) > 0 {
		return r.Resolve(p, s, probe, true)
	}
	return r.resolve(p, atOwnPC(s), probe, start{teach: true})
}

// ResolveBlocked is ResolveStopped for a sample that has registers and no stack
// pages. It reads those from the thread, so the result holds only if the thread
// has not run since the sample.
func (r *Resolver) ResolveBlocked(p *process.Process, s kernel.Sample, probe string) []byte {
	r.live.tid, r.live.page = int(s.Event.Tid), 0
	return r.resolve(p, atOwnPC(s), probe, start{teach: true, memory: &r.live})
}

// atOwnPC leaves the original alone, which is in the ring buffer.
func atOwnPC(s kernel.Sample) kernel.Sample {
	header := *s.SharedSample
	header.Pc--
	s.SharedSample = &header
	return s
}

// liveStack reads a thread's memory a page at a time, as a walk comes to it.
type liveStack struct {
	tid int
	// page is the address of bytes, or 0.
	page  uint64
	bytes [kernel.PageSize]byte
}

// Word implements unwind.Memory.
func (l *liveStack) Word(address uint64) (uint64, bool) {
	page := address &^ uint64(kernel.PageSize-1)
	if page == 0 || address-page > uint64(kernel.PageSize-8) {
		return 0, false
	}
	if page != l.page {
		l.page = 0
		if process.ReadMemory(l.tid, page, l.bytes[:]) != nil {
			return 0, false
		}
		l.page = page
	}
	return binary.NativeEndian.Uint64(l.bytes[address-page:]), true
}
