package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// prepared is the user frames of the sample that is about to be handled.
type prepared struct {
	valid  bool
	event  bpf.SharedEvent
	from   start
	frames []byte
	end    marker
}

func (p *prepared) isFor(s kernel.Sample, from start) bool {
	return p.valid && p.event == s.Event && p.from == from
}

// Prepare walks a stack ahead of Resolve, which then only repeats the result. It counts
// nothing, so it can be tried again. Its error is slowio.ErrPending if the stack was
// cut for a read that is under way, and another slowio.ErrTimeout if that is overdue.
func (r *Resolver) Prepare(p *process.Process, s kernel.Sample, atCall bool) error {
	return r.prepare(p, s, start{atCall: atCall, teach: atCall})
}

func (r *Resolver) prepare(p *process.Process, s kernel.Sample, from start) error {
	if s.Walk == bpf.SharedWalkWALK_NONE {
		return nil
	}
	r.out, r.space.process = r.out[:0], p
	end := r.userFrames(s, from)
	r.prepared = prepared{true, s.Event, from, append(r.prepared.frames[:0], r.out...), end}
	return r.waiter.Err()
}

// WasSlow reports whether a resolved stack was cut because its target was not read in
// time. Resolving it again later may give the rest.
func WasSlow(resolved []byte) bool {
	var last frame
	for f := range Stack(resolved).frames() {
		last = f
	}
	return last == slowTarget.frame()
}

// Parts is the stack copy of a sample that has been put aside.
type Parts struct{ copy *stackCopy }

// Size returns about how many bytes the parts take.
func (p Parts) Size() int {
	if p.copy == nil {
		return 0
	}
	return cap(p.copy.bytes)
}

// PutAside is Done for a sample that will be handled later, after TakeUp.
func (r *Resolver) PutAside(s kernel.Sample) Parts {
	r.prepared.valid = false
	if s.Walk < bpf.SharedWalkWALK_COPIED {
		return Parts{}
	}
	parts := Parts{r.copies.find(&s.Event)}
	delete(r.copies.pending, copyKey{s.Event.Time, s.Event.Tid})
	return parts
}

// TakeUp undoes PutAside.
func (r *Resolver) TakeUp(s kernel.Sample, parts Parts) {
	if parts.copy != nil {
		r.copies.pending[copyKey{s.Event.Time, s.Event.Tid}] = parts.copy
	}
}
