package stack

import (
	"encoding/binary"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// maxPendingCopies is far more than there are CPUs writing one. Copies beyond it
// are those whose sample was lost.
const maxPendingCopies = 1024

// spareCopies is how many buffers are kept for reuse.
const spareCopies = 4

// stackCopy is the registers and stack pages of one sample.
type stackCopy struct {
	registers bpf.SharedStackRegisters
	addresses []uint64
	bytes     []byte
	// last is the page of the previous read, which is usually that of the next.
	last int
	// live has the pages that are read from the thread itself, by address.
	live map[uint64]*slowio.Job[[]byte]
	// readings is for the thread's runtime.
	readings runtimes.Readings
}

// Word implements unwind.Memory.
func (c *stackCopy) Word(address uint64) (uint64, bool) {
	page, offset := address&^uint64(kernel.PageSize-1), int(address)&(kernel.PageSize-1)
	for range c.addresses {
		if c.addresses[c.last] == page {
			next := c.last + 1
			if offset > kernel.PageSize-8 && (next == len(c.addresses) || c.addresses[next] != page+uint64(kernel.PageSize)) {
				break
			}
			return binary.NativeEndian.Uint64(c.bytes[c.last*kernel.PageSize+offset:]), true
		}
		c.last = (c.last + 1) % len(c.addresses)
	}
	return 0, false
}

// clone returns the pages, for use after the sample's buffers have gone to another.
func (c *stackCopy) clone() *stackCopy {
	return &stackCopy{addresses: slices.Clone(c.addresses), bytes: slices.Clone(c.bytes)}
}

// copyKey tells apart a probe's copy and that of a CPU sample that interrupts it.
type copyKey struct {
	time uint64
	tid  uint32
}

// copies gathers the parts of stack copies until their samples arrive.
type copies struct {
	pending map[copyKey]*stackCopy
	spare   []*stackCopy
}

func (cs *copies) add(r kernel.Record) {
	e := r.Event()
	key := copyKey{e.Time, e.Tid}
	if e.Kind == bpf.SharedEventKindEVENT_STACK_PAGE {
		if c, page := cs.pending[key], kernel.As[bpf.SharedStackPage](r); c != nil {
			c.addresses, c.bytes = append(c.addresses, page.Address), append(c.bytes, page.Bytes[:]...)
		}
		return
	}
	if len(cs.pending) >= maxPendingCopies {
		clear(cs.pending)
	}
	var c *stackCopy
	if n := len(cs.spare); n > 0 {
		c, cs.spare = cs.spare[n-1], cs.spare[:n-1]
	} else {
		c = &stackCopy{}
	}
	*c = stackCopy{registers: *kernel.As[bpf.SharedStackRegisters](r), addresses: c.addresses[:0], bytes: c.bytes[:0]}
	cs.pending[key] = c
}

func (cs *copies) find(e *bpf.SharedEvent) *stackCopy { return cs.pending[copyKey{e.Time, e.Tid}] }

func (cs *copies) discard(e *bpf.SharedEvent) {
	if c := cs.find(e); c != nil {
		delete(cs.pending, copyKey{e.Time, e.Tid})
		if len(cs.spare) < spareCopies {
			cs.spare = append(cs.spare, c)
		}
	}
}

func (cs *copies) expire(before kernel.Time) {
	for key := range cs.pending {
		if kernel.Time(key.time) < before {
			delete(cs.pending, key)
		}
	}
}
