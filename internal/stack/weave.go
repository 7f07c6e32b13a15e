package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// needsCopyAt reports a frame that the kernel's walk must stop at. V8's builtins are in its file, and have frames of JavaScript.
func (l *language) needsCopyAt(f unwind.Frame) bool {
	return l != nil && l.Kind() == profile.FrameV8 && f.HasNoTable && f.Code.File == l.object.ELF
}

// beginWeaving comes before the walk. It reports whether the sample can get the frames of l, which may be nil.
func (r *Resolver) beginWeaving(l *language, s kernel.Sample, from start) bool {
	r.natives, r.depth, r.input.Trampolines, r.input.Builtins, r.input.Cross = r.natives[:0], r.options.Depth, nil, nil, nil
	if l == nil {
		return false
	} else if l.Kind() == profile.FramePython {
		r.input.Trampolines = l.object.ELF
	} else if l.Kind() == profile.FrameV8 {
		r.input.Builtins = l.object.ELF
	}
	in, c := &r.languages.input, r.copies.find(&s.Event)
	isBlocked := from.live && c != nil
	if len(s.Runtime) == 0 && !isBlocked {
		return false
	}
	if c == nil {
		c = &r.languages.noCopy
		*c = stackCopy{}
	}
	*in = runtimes.Input{
		Sample: s, MaxFrames: r.options.Depth, Waiter: r.waiter, Readings: &c.readings,
		IsBlocked: isBlocked, ThreadPointer: c.registers.ThreadPointer, Stack: c,
	}
	if l.Kind() == profile.FramePython {
		return true
	}
	// Programs in these languages make many more small calls.
	r.depth, in.MaxFrames = 2*r.depth, 2*r.depth
	in.IsAnonymous = func(pc uint64) bool { m := r.space.process.KnownMapping(pc); return m != nil && !m.HasFile() }
	in.CopyStack = func() unwind.Memory { return c.clone() }
	if isBlocked {
		in.Stack, in.CopyStack = liveStack{r.space, int(s.Event.Tid), c}, func() unwind.Memory { return nil }
	}
	if crosser, ok := l.Instance.(runtimes.Crosser); ok {
		r.input.Cross = func(from *unwind.Registers, isExact bool) (unwind.Registers, unwind.End, bool) {
			return crosser.Cross(in, from, isExact)
		}
	}
	return true
}

// weave puts a runtime's frames among the user frames, which begin at r.out[first]. It returns why they end.
func (r *Resolver) weave(l *language, first int, end marker) marker {
	ls := &r.languages
	in := &ls.input
	ls.native = ls.native[:0]
	for rest := r.out[first:]; len(rest) > 0; {
		var f frame
		f, rest = firstFrame(rest)
		n := &r.natives[len(ls.native)]
		n.Address, n.InRuntime, n.IsAnonymous = f.address, f.kind == inFile && f.owner == l.object.ID, f.kind == inAnonymous
		ls.native = append(ls.native, f)
	}
	in.Native, in.IsCut = r.natives[:len(ls.native)], end != complete
	var isWhole bool
	ls.woven, isWhole = l.Weave(in, ls.woven[:0])
	r.out = r.out[:first]
	for _, f := range ls.woven[:min(len(ls.woven), r.depth)] {
		if f.Function == nil {
			r.out = appendFrame(r.out, ls.native[f.Native])
		} else {
			r.out = appendFrame(r.out, ls.functions.frameOf(f))
		}
	}
	switch {
	case len(ls.woven) > r.depth:
		return depthLimit
	case !isWhole:
		return runtimeCut
	}
	return end
}
