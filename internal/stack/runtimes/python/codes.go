package python

import (
	"errors"
	"iter"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// unknown stands for a code object that was gone, or made no sense, when it was read.
var unknown = &runtimes.Function{Kind: profile.FramePython, Name: "[unknown Python function]"}

// code is what has been read of a code object.
type code struct {
	// Code is nil if the function is unknown.
	*cpython.Code
	function *runtimes.Function
	readAt   kernel.Time
}

type codeKey struct {
	instance uint64
	cpython.CodeID
}

// known returns nil unless the code object has been read, in this process or in its parent before the fork.
func (in *instance) known(id cpython.CodeID) *code {
	if c := runtimes.Get[*code](in.codes, codeKey{in.number, id}); c != nil || in.parent == 0 {
		return c
	}
	if c := runtimes.Get[*code](in.codes, codeKey{in.parent, id}); c != nil && c.Code != nil && c.readAt < in.process.Began {
		return c
	}
	return nil
}

func steps(words []uint64) iter.Seq[cpython.Step] {
	return func(yield func(cpython.Step) bool) {
		for len(words) >= 2 && yield(cpython.Step{Code: words[0], Detail: words[1]}) {
			words = words[2:]
		}
	}
}

// reading is code objects that a worker reads.
type reading struct {
	*slowio.Job[map[cpython.CodeID]*cpython.Code]
	// sample is the time of the one that asked for them.
	sample kernel.Time
}

// readCodes puts those of a sample in the cache, or tells the waiter.
func (in *instance) readCodes(words []uint64, input *runtimes.Input) {
	sampled := input.Sample.Time()
	if r := in.reading; r != nil && (!in.finishReading(input.Waiter) || r.sample == sampled) {
		return
	}
	wanted := map[cpython.CodeID]*cpython.Code{}
	for s := range steps(words) {
		if s.Code == 0 {
			continue
		}
		// Without a stamp, only a reading from after the sample tells which one it was. A failure may have had a passing cause.
		if c := in.known(s.ID()); c == nil || (s.ID().Stamp == 0 || c.Code == nil) && c.readAt < sampled {
			wanted[s.ID()] = nil
		}
	}
	if len(wanted) == 0 {
		return
	}
	thread, layout := in.process.LiveThread(), &in.Layout
	in.reading = &reading{slowio.Start(func() (map[cpython.CodeID]*cpython.Code, error) {
		return process.WithMemory(thread, func(read process.ReadFunc) map[cpython.CodeID]*cpython.Code {
			r, found := cpython.NewReader(layout, read), map[cpython.CodeID]*cpython.Code{}
			for id := range wanted {
				c, err := r.Code(id)
				if found[id] = nil; err == nil {
					found[id] = c
				}
			}
			return found
		})
	}), sampled}
	in.reading.Await(in.process.Allowance())
	in.finishReading(input.Waiter)
}

// finishReading reports whether the worker is done, and did not time out.
func (in *instance) finishReading(w *slowio.Waiter) bool {
	if !in.reading.IsDone() {
		_ = w.Note(slowio.ErrPending)
		return false
	}
	found, err := in.reading.Result()
	in.reading = nil
	for id, read := range found {
		c, size := &code{read, unknown, kernel.Now()}, 0
		// After an exec, or when the pid has been used again, only a stamp shows that it is the right memory.
		if id.Stamp == 0 && !in.process.IsCurrent() {
			c.Code = nil
		} else if read != nil {
			c.function, size = &runtimes.Function{Kind: profile.FramePython, Name: read.Name, File: read.File}, read.Size()
		}
		in.codes.Put(codeKey{in.number, id}, c, size)
	}
	return !errors.Is(w.Note(err), slowio.ErrTimeout)
}

// frameOf returns false for a frame that a traceback would leave out.
func (in *instance) frameOf(s cpython.Step) (runtimes.Frame, bool) {
	c := in.known(s.ID())
	if c == nil || c.Code == nil {
		return runtimes.Frame{Function: unknown}, true
	}
	line, isReady := c.LineAt(s.Position())
	return runtimes.Frame{Function: c.function, Line: line}, isReady
}
