package v8js

import (
	"cmp"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	v8 "github.com/ebpfprof/ebpfprof/internal/binary/v8"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// unknown stands for a function that had moved or was gone when it was read.
var unknown = runtimes.Frame{Function: &runtimes.Function{Kind: profile.FrameV8, Name: "[unknown JavaScript function]"}}

// The keys of the cache.
type (
	functionKey struct {
		instance uint64
		v8.ID
	}
	scriptKey functionKey
	// A siteKey has an address in machine code, and an offsetKey the word that says which bytecode is being interpreted.
	siteKey struct {
		functionKey
		at uint64
	}
	offsetKey siteKey
)

type function struct {
	// Function is nil for one that has no script. Stack traces have those only in some tiers.
	*runtimes.Function
	script v8.ID
}

// site is an address in a function's machine code.
type site struct {
	code      v8.Code
	frames    []runtimes.Frame
	checkedAt kernel.Time
}

// name is for a worker. It returns the frames of each call, by its index among the native ones.
func (in *instance) name(read process.ReadFunc, calls []call, sampled kernel.Time) map[int][]runtimes.Frame {
	in.working.Lock()
	defer in.working.Unlock()
	in.reader.Reader = &peek.Reader{Read: read}
	named := map[int][]runtimes.Frame{}
	for _, c := range calls {
		if c.closure != 0 {
			if c.function = in.reader.FunctionOf(c.closure); in.reader.Done() != nil {
				c.function = v8.ID{}
			}
		}
		named[c.native] = in.framesOf(c, sampled)
	}
	return named
}

func (in *instance) framesOf(c call, sampled kernel.Time) []runtimes.Frame {
	f := in.function(c.function)
	if f == nil {
		return []runtimes.Frame{unknown}
	} else if f.Function == nil {
		return nil
	}
	for _, pc := range c.pcs {
		if s := in.siteAt(c.function, pc, c.native == 0, sampled); s != nil {
			return s.frames
		}
	}
	key := offsetKey{functionKey{in.number, c.function}, c.offset}
	if frames := runtimes.Get[[]runtimes.Frame](in.cache, key); frames != nil && v8.IsObject(c.bytecodes) {
		return frames
	}
	position, isInterpreted := in.reader.InterpretedAt(c.function, c.bytecodes, c.offset)
	if in.reader.Done() != nil || !isInterpreted {
		return []runtimes.Frame{{Function: f.Function}}
	}
	frames, isNamed := in.framesAt([]v8.Place{{Function: c.function, Position: position}})
	if isNamed {
		in.cache.Put(key, frames, 0)
	}
	return frames
}

// siteAt returns nil unless pc lies in code of the function.
func (in *instance) siteAt(id v8.ID, pc uint64, isInnermost bool, sampled kernel.Time) *site {
	r, key, now := in.reader, siteKey{functionKey{in.number, id}, pc}, kernel.Now()
	if s := runtimes.Get[*site](in.cache, key); s != nil && s.checkedAt >= sampled {
		return s
	} else if s != nil && !r.IsReplaced(s.code) {
		s.checkedAt = now
		return s
	}
	var places []v8.Place
	code, ok := r.CodeAt(pc)
	if ok {
		places = r.PlacesIn(code, pc, id)
	}
	if isInnermost && len(places) == 1 && places[0].Position < 0 {
		places[0].Position = r.StartOf(id)
	}
	if r.Done() != nil || len(places) == 0 {
		return nil
	}
	frames, isNamed := in.framesAt(places)
	s := &site{code, frames, now}
	// Few samples have the same innermost address.
	if isNamed && !isInnermost {
		in.cache.Put(key, s, 64+24*len(frames))
	}
	return s
}

func (in *instance) framesAt(places []v8.Place) (frames []runtimes.Frame, isNamed bool) {
	isNamed = true
	for _, p := range places {
		switch f := in.function(p.Function); {
		case f == nil:
			frames, isNamed = append(frames, unknown), false
		case f.Function != nil:
			frame := runtimes.Frame{Function: f.Function}
			if s := in.script(f.script); s != nil {
				frame.Line = s.LineAt(p.Position)
			} else {
				isNamed = false
			}
			frames = append(frames, frame)
		}
	}
	return frames, isNamed
}

// function returns nil unless it has been read before, or is still there.
func (in *instance) function(id v8.ID) *function {
	key := functionKey{in.number, id}
	f := runtimes.Get[*function](in.cache, key)
	if f != nil && (f.Function == nil || in.script(f.script) != nil) || id.Object == 0 {
		return f
	}
	read, err := in.reader.Function(id)
	if err != nil {
		return f
	}
	f = &function{script: read.Script}
	if read.Script.Object != 0 {
		s := in.script(read.Script)
		if s == nil {
			return nil
		}
		f.Function = &runtimes.Function{Kind: profile.FrameV8, Name: cmp.Or(read.Name, "(anonymous)"), File: s.Name}
	}
	in.cache.Put(key, f, 64+len(read.Name))
	return f
}

func (in *instance) script(id v8.ID) *v8.Script {
	key := scriptKey{in.number, id}
	if s := runtimes.Get[*v8.Script](in.cache, key); s != nil {
		return s
	}
	s, err := in.reader.Script(id)
	if err != nil {
		return nil
	}
	in.cache.Put(key, s, s.Size())
	return s
}
