package jvm

import (
	"math"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/hotspot"
	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// unknown stands for a method that was gone, or made no sense, when it was read.
var unknown = runtimes.Frame{Function: &runtimes.Function{Kind: profile.FrameJVM, Name: "[unknown Java method]"}}

// names reads the code and the methods of one sample, on a worker. An address may have gone to another
// since the sample was taken. The JVM's counts from that moment tell.
type names struct {
	*instance
	*hotspot.VM
	*peek.Reader
	sampled kernel.Time
	// counts is as bpf/jit.h has sent them.
	counts [2]uint64
	// isNow is set for a thread that is still where it was.
	isNow bool
	// No code of the sample has a number above compilations.
	compilations uint64
	unloadings   uint32
}

func (in *instance) namesFor(input *runtimes.Input) names {
	n := names{instance: in, sampled: input.Sample.Time(), isNow: input.IsBlocked}
	if words := input.Sample.Runtime; len(words) > 0 {
		copy(n.counts[:], words[1:])
	}
	return n
}

func (n *names) begin(vm *hotspot.VM, r *peek.Reader) {
	n.VM, n.Reader, n.compilations, n.unloadings = vm, r, math.MaxUint32, n.firstUnloadings
	if n.counts[0] != 0 {
		n.compilations = uint64(uint32(n.counts[0]))
	}
	if n.isNow {
		n.unloadings = n.unloadingsNow()
	} else if n.counts[1] != 0 {
		n.unloadings = uint32(n.counts[1])
	}
}

func (n *names) unloadingsNow() uint32 { return uint32(n.Half(n.Unloadings)) }

// The keys of the cache.
type (
	methodKey struct{ instance, address uint64 }
	blobKey   struct{ instance, address uint64 }
	siteKey   struct {
		instance, pc uint64
		isExact      bool
	}
)

type method struct {
	*hotspot.Method
	function *runtimes.Function
	// It has been at its address while the count of unloadings went from first to last.
	first, last uint32
	checkedAt   kernel.Time
}

// method returns nil unless the one that the sample had at an address is known.
func (n *names) method(address uint64) *method {
	key := methodKey{n.number, address}
	m := runtimes.Get[*method](n.cache, key)
	// Redefining a class frees methods too, and is not counted.
	if m != nil && n.sampled.Sub(m.checkedAt) > time.Second {
		if mark, _ := n.MethodMark(n.Reader, address); n.Done() == nil && mark == m.Mark {
			m.checkedAt = kernel.Now()
		} else {
			m = nil
		}
	}
	if m == nil || m.last < n.unloadings {
		read, err := n.Method(n.Reader, address)
		if err != nil {
			return nil
		}
		now, function := n.unloadingsNow(), runtimes.Function{Kind: profile.FrameJVM, Name: read.Name, File: read.File}
		if m == nil || m.Mark != read.Mark || *m.function != function {
			m = &method{function: &function, first: now}
			n.cache.Put(key, m, read.Size())
		}
		m.Method, m.last, m.checkedAt = read, now, kernel.Now()
	}
	if m.first > n.unloadings {
		return nil
	}
	return m
}

func (m *method) appendFrame(frames []runtimes.Frame, line int) []runtimes.Frame {
	if m.IsHidden {
		return frames
	}
	return append(frames, runtimes.Frame{Function: m.function, Line: line})
}

func (n *names) class(address uint64) string {
	name := n.ClassName(n.Reader, address)
	if now := n.unloadingsNow(); n.Done() != nil || now != n.unloadings {
		return ""
	}
	return name
}

type blob struct {
	*hotspot.Blob
	checkedAt kernel.Time
}

// isOfSample reports whether a blob was there when the sample was taken.
func (n *names) isOfSample(b *blob) bool {
	if b.checkedAt < n.sampled {
		now := kernel.Now()
		if mark, _ := n.BlobMark(n.Reader, b.Mark.Address); n.Done() != nil || mark != b.Mark {
			return false
		}
		b.checkedAt = now
	}
	return b.Method == 0 || b.Mark.Number <= n.compilations
}

func (n *names) blobAt(pc uint64) *blob {
	key := blobKey{n.number, n.BlobAt(n.Reader, pc)}
	if n.Done() != nil {
		return nil
	}
	b := runtimes.Get[*blob](n.cache, key)
	if b == nil || !n.isOfSample(b) {
		now := kernel.Now()
		read, err := n.Blob(n.Reader, key.address)
		if err != nil {
			return nil
		}
		b = &blob{read, now}
		n.cache.Put(key, b, 160)
	}
	if !n.isOfSample(b) || !b.Code.Holds(pc) {
		return nil
	}
	return b
}

// site is an address in a blob.
type site struct {
	*blob
	frame hotspot.Frame
	// frames has those of its methods, innermost first.
	frames []runtimes.Frame
	// canReturnHere is set if a call precedes it.
	canReturnHere bool
}

// siteAt returns nil if the sample's code is not there any more. Unless isExact, pc is a return address.
func (n *names) siteAt(pc uint64, isExact bool) *site {
	key := siteKey{n.number, pc, isExact}
	if s := runtimes.Get[*site](n.cache, key); s != nil && n.isOfSample(s.blob) {
		return s
	}
	b := n.blobAt(pc)
	if b == nil {
		return nil
	}
	s := &site{blob: b, frame: b.WholeFrame()}
	scopes, isNamed := n.scopesAt(s, pc, isExact), true
	if n.Done() != nil {
		return nil
	}
	for _, scope := range scopes {
		switch m := n.method(scope.Method); {
		case m == nil:
			s.frames, isNamed = append(s.frames, unknown), false
		case scope.Index == noIndex:
			s.frames = m.appendFrame(s.frames, 0)
		default:
			s.frames = m.appendFrame(s.frames, m.LineAt(scope.Index))
		}
	}
	// Few samples have the same innermost address.
	if isNamed && !isExact {
		n.cache.Put(key, s, 24*len(s.frames))
	}
	return s
}

// noIndex is for a method whose bytecode is not known.
const noIndex = math.MinInt

// scopesAt also fills in what the site's instructions say.
func (n *names) scopesAt(s *site, pc uint64, isExact bool) (scopes []hotspot.Scope) {
	switch {
	case s.Method == 0:
	case isExact:
		if s.frame = s.FrameAt(n.Reader, pc); pc < s.FrameComplete {
			return []hotspot.Scope{{Method: s.Method}}
		} else if !s.frame.IsPartial {
			scopes, _ = n.Scopes(n.Reader, s.Blob, pc+1)
		}
	default:
		scopes, s.canReturnHere = n.Scopes(n.Reader, s.Blob, pc)
	}
	s.canReturnHere = s.canReturnHere || !isExact && hotspot.FollowsCall(n.Reader, pc)
	if s.Method != 0 && len(scopes) == 0 {
		return []hotspot.Scope{{Method: s.Method, Index: noIndex}}
	}
	return scopes
}
