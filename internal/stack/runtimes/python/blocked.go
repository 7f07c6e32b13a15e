package python

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// readBlocked returns what BPF would have recorded of a thread that is not running, or tells the waiter.
func (in *instance) readBlocked(input *runtimes.Input) []uint64 {
	words, _ := runtimes.Read(input, in.process, 0, func() func(process.ReadFunc) []uint64 {
		pointer, limit := input.ThreadPointer, 2*input.MaxFrames
		return func(read process.ReadFunc) (words []uint64) {
			for _, s := range in.stepsOf(cpython.NewReader(&in.Layout, read), pointer, limit) {
				words = append(words, s.Code, s.Detail)
			}
			return words
		}
	})
	return words
}

// stepsOf runs on a worker. It lists the threads again only if it must, since all that are blocked come one after the other.
func (in *instance) stepsOf(r *cpython.Reader, threadPointer uint64, limit int) []cpython.Step {
	search := func(states map[uint64][]uint64) []cpython.Step {
		for id, own := range states {
			for i := 0; i < len(own) && cpython.IsThread(threadPointer, id); i++ {
				if steps := r.Steps(own[i], threadPointer, limit); steps != nil {
					return steps
				}
			}
		}
		return nil
	}
	in.threads.Lock()
	states := in.threads.states
	in.threads.Unlock()
	if steps := search(states); steps != nil {
		return steps
	}
	states = r.Threads(in.bias + in.Runtime)
	in.threads.Lock()
	in.threads.states = states
	in.threads.Unlock()
	return search(states)
}
