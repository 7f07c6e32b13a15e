package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// marker says why frames are missing. Its low values are those of unwind.End.
type marker uint64

const (
	complete   = marker(unwind.Complete)
	depthLimit = marker(unwind.DepthLimit)
	noMapping  = marker(unwind.NoMapping)
	slowTarget = marker(unwind.SlowTarget)
)

const (
	ringFull marker = 64 + iota
	staleRule
	is32Bit
	runtimeCut
	// The rest stand for a whole stack.
	noFrames
	noRoom
	// manyCallers stands for the frames in which the stacks of one leak differ.
	manyCallers
	// goroutines stands for the callers of a go statement, which the runtime does not keep.
	goroutines
)

// Overflow takes the place of the stacks for which there is no room.
const Overflow = Stack(string(rune(isMarker)) + string(rune(noRoom)))

func (m marker) frame() frame { return frame{kind: isMarker, address: uint64(m)} }

// reason is the marker's name in telemetry.
func (m marker) reason() string {
	switch m {
	case ringFull:
		return "ring_full"
	case staleRule:
		return "code_replaced"
	case is32Bit:
		return "32_bit"
	case runtimeCut:
		return "runtime_frames"
	default:
		return unwind.End(m).String()
	}
}

// function is the marker's name in profiles.
func (m marker) function() string {
	switch m {
	case noFrames:
		return "[no stack]"
	case noRoom:
		return "[too many stacks]"
	case manyCallers:
		return "[many callers]"
	case goroutines:
		return profile.GoroutinesFrame
	default:
		return "[truncated: " + m.reason() + "]"
	}
}
