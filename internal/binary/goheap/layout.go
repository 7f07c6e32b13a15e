package goheap

import "fmt"

// layout is what differs between releases of Go.
type layout struct {
	// groupBytes is the size of runtime.memRecordCycle.
	groupBytes uint64
	// depth is where the runtime cuts stacks, unless GODEBUG says otherwise.
	depth int
	// rateIsAssigned is set if runtime.MemProfileRate gets its value at start, and has none in the file.
	rateIsAssigned bool
	// status and creator are the offsets of atomicstatus and gopc in runtime.g.
	status, creator uint64
}

// layoutOf fails for a release that has not been checked. Nothing in memory tells the
// layouts of the profile apart, and a wrong guess would give plausible figures.
func layoutOf(version string) (layout, error) {
	var minor int
	_, _ = fmt.Sscanf(version, "go1.%d", &minor)
	switch minor {
	case 19, 20:
		return layout{groupBytes: 32, depth: 32, status: 144, creator: 296, rateIsAssigned: minor == 19}, nil
	case 21, 22:
		return layout{groupBytes: 32, depth: 32, status: 144, creator: 280}, nil
	case 23, 24:
		return layout{groupBytes: 32, depth: 128, status: 152, creator: 288}, nil
	case 25:
		return layout{groupBytes: 32, depth: 128, status: 144, creator: 280}, nil
	case 26:
		return layout{groupBytes: 32, depth: 128, status: 144, creator: 288}, nil
	case 27:
		return layout{groupBytes: 16, depth: 128, status: 144, creator: 288}, nil
	}
	return layout{}, fmt.Errorf("%w for %q: Go 1.19 to 1.27 can be read", ErrUnknownLayout, version)
}
