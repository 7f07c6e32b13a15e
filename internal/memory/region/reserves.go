package region

import (
	"slices"
	"sync"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

const (
	// maxQuestions bounds how often the host's tasks are gone through for one layout.
	maxQuestions = 8
	// questionTries is for a process that is changing its mappings just then.
	questionTries = 3
)

// Reserves asks the kernel how mappings were made. It is safe for concurrent use, since a
// worker may outlast its deadline.
type Reserves struct {
	mu      sync.Mutex
	objects bpf.ReservesObjects
	// tasks is nil if the kernel is too old, and after Close.
	tasks *link.Iter
}

// OpenReserves returns one that has no answers if the kernel is too old.
func OpenReserves(k *kernel.Kernel) *Reserves {
	r := &Reserves{}
	if spec, err := bpf.LoadReserves(); err == nil && k.Load(spec, nil, &r.objects) == nil {
		r.tasks, _ = link.AttachIter(link.IterOptions{Program: r.objects.AnswerQuestion})
	}
	return r
}

// AreUnreserved implements Request's function of that name.
func (r *Reserves) AreUnreserved(thread int, addresses []uint64) map[uint64]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := map[uint64]bool{}
	var q bpf.ReservesQuestion
	left := slices.Clone(addresses)
	for range min(maxQuestions, len(addresses)/len(q.Addresses)+questionTries) {
		if r.tasks == nil || len(left) == 0 {
			break
		}
		q = bpf.ReservesQuestion{Tid: uint32(thread)}
		q.Count = uint32(copy(q.Addresses[:], left))
		if r.ask(&q) != nil {
			break
		}
		for i, answer := range q.Answers[:q.Count] {
			if answer != bpf.ReservesReserveRESERVE_UNKNOWN {
				answers[q.Addresses[i]] = answer == bpf.ReservesReserveRESERVE_NONE
			}
		}
		left = slices.DeleteFunc(left, func(address uint64) bool {
			_, answered := answers[address]
			return answered
		})
	}
	return answers
}

func (r *Reserves) ask(q *bpf.ReservesQuestion) error {
	if err := r.objects.Questions.Put(uint32(0), q); err != nil {
		return err
	}
	if _, err := kernel.RunIterator(r.tasks); err != nil {
		return err
	}
	return r.objects.Questions.Lookup(uint32(0), q)
}

// Close unloads the program.
func (r *Reserves) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tasks != nil {
		_ = r.tasks.Close()
	}
	r.tasks = nil
	_ = r.objects.Close()
}
