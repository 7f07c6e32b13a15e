package runtimes

import (
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Readings is those of one sample, by a key of the runtime's choice. It is kept for as long as the sample is tried again.
type Readings map[uint64]*slowio.Job[any]

// Read has a worker read a process for a sample, once for each key. It returns false if the worker is not done, and
// tells in.Waiter. prepare is called under the event lock, and returns the work. If the process is gone, each of its reads fails.
func Read[T any](in *Input, p *process.Process, key uint64, prepare func() func(process.ReadFunc) T) (T, bool) {
	if *in.Readings == nil {
		*in.Readings = Readings{}
	}
	job := (*in.Readings)[key]
	if job == nil {
		thread, work := p.LiveThread(), prepare()
		job = slowio.Start(func() (any, error) {
			value, err := process.WithMemory(thread, work)
			if err != nil && !errors.Is(err, slowio.ErrTimeout) {
				return work(func([]byte, uint64) error { return err }), nil
			}
			return value, err
		})
		(*in.Readings)[key] = job
		job.Await(p.Allowance())
	}
	var result any
	err := slowio.ErrPending
	if job.IsDone() {
		result, err = job.Result()
	}
	value, _ := result.(T)
	return value, in.Waiter.Note(err) == nil
}
