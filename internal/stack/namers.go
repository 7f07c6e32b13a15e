package stack

import (
	"fmt"
	"path"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// namer returns a frame for each of a group's addresses, which are sorted. It is called
// without the event lock.
type namer func(s *symbolize.Symbolizer, g *group, addresses []uint64) []*profile.Frame

// namerOf returns the namer of a kind of frame. A new kind needs only an entry here.
func namerOf(kind frameKind) namer {
	return [...]namer{
		inKernel:          nameInKernel,
		inAnonymous:       nameByPerfMap,
		inUnreachableFile: nameInFile,
		isMarker:          nameMarkers,
		inFile:            nameInFile,
		isRegion:          nameRegions,
		inRuntime:         nameInRuntime,
	}[kind]
}

func nameInKernel(s *symbolize.Symbolizer, _ *group, addresses []uint64) []*profile.Frame {
	return s.Kernel(addresses)
}

func nameByPerfMap(s *symbolize.Symbolizer, g *group, addresses []uint64) []*profile.Frame {
	d := &g.details
	return s.PerfMap(symbolize.JIT{Root: d.Root, PID: d.OwnPID, UID: d.UID, Started: g.process.StartedAt(), Executable: d.ExecutablePath}, addresses)
}

func nameInFile(s *symbolize.Symbolizer, g *group, addresses []uint64) []*profile.Frame {
	switch o := g.object; {
	case o == nil:
		return nameEach(profile.FrameNative, addresses, func(uint64) string { return "[unreachable file]" })
	case o.ELF == nil:
		return nameEach(profile.FrameNative, addresses, func(offset uint64) string { return fmt.Sprintf("%s+%#x", path.Base(o.Path), offset) })
	default:
		return s.Object(symbolize.Object{File: o.ELF, Path: o.Path, Root: g.details.Root}, addresses)
	}
}

func nameInRuntime(_ *symbolize.Symbolizer, g *group, lines []uint64) []*profile.Frame {
	frames := make([]*profile.Frame, len(lines))
	for i, line := range lines {
		frames[i] = &profile.Frame{Kind: g.function.Kind, Lines: []profile.Line{{Function: g.function.Name, File: g.function.File, Line: int(line)}}}
	}
	return frames
}

func nameMarkers(_ *symbolize.Symbolizer, _ *group, markers []uint64) []*profile.Frame {
	return nameEach("", markers, func(m uint64) string { return marker(m).function() })
}

func nameRegions(_ *symbolize.Symbolizer, _ *group, indexes []uint64) []*profile.Frame {
	return nameEach("", indexes, func(i uint64) string { return profile.Regions()[i].Frame() })
}

func nameEach(kind profile.FrameKind, addresses []uint64, name func(uint64) string) []*profile.Frame {
	frames := make([]*profile.Frame, len(addresses))
	for i, address := range addresses {
		frames[i] = &profile.Frame{Kind: kind, Lines: []profile.Line{{Function: name(address)}}}
	}
	return frames
}
