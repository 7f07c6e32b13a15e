package ebpfprofreceiver

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Observer gives a Go program that embeds the receiver what OTLP does not carry.
type Observer struct {
	// Blocks and Events ask for those of each Interval. They cost memory in
	// proportion to the blocks that are recorded.
	Blocks, Events bool
	// Interval is called after the consumers have had all of an interval's requests.
	// The next interval does not end before it returns.
	Interval func(Interval)
	// Scans, if scan.enabled is set, takes requests to scan a heap at once.
	Scans <-chan ScanRequest
}

// ScanRequest asks for the heap of the selected process PID to be scanned now, whether or not it grows. Done needs room
// for one error. After nil, the result is in the next interval.
type ScanRequest = profile.ScanRequest

// Interval is the rest of what one collection interval gave.
type Interval struct {
	End time.Time
	// Last is set for the partial interval that Shutdown ends.
	Last bool
	// Lost counts the events that were dropped since the start, by cause.
	Lost map[string]int64
	// Blocks has the blocks behind the in-use and leak profiles, and Events the recorded
	// allocations and frees. Both are oldest first. Go's heap has neither, and the
	// kernel's has no frees.
	Blocks, Events []Block
}

// Block is a block of a heap, or its allocation or free. Its strings come from a
// target, and may hold any bytes.
type Block struct {
	PID     int
	Service string
	// Heap is a value of ebpfprof.heap.kind.
	Heap          string
	Address, Size uint64
	// Time is when it was allocated or, if Freed, when it was freed.
	Time time.Time
	// Freed is only for events, and Leaked only for blocks.
	Freed, Leaked bool
	// Stack is leaf first, and shared between blocks. A free has none.
	Stack []Frame
}

// Frame is a place in the source. File and Line are zero where they are not known.
type Frame struct {
	Function, File string
	Line           int
}

func (o *Observer) observe(snapshot *profile.Snapshot, health profile.Health, last bool) {
	if o.Interval == nil || snapshot == nil {
		return
	}
	o.Interval(Interval{
		End: snapshot.End, Last: last, Lost: health.Harmful(),
		Blocks: gatherBlocks(snapshot, func(p *profile.Process) []profile.Block { return p.Blocks }),
		Events: gatherBlocks(snapshot, func(p *profile.Process) []profile.Block { return p.Events }),
	})
}

func gatherBlocks(snapshot *profile.Snapshot, of func(*profile.Process) []profile.Block) (all []Block) {
	// Equal stacks share their memory, so they are known by its address.
	stacks := map[**profile.Frame][]Frame{}
	for i := range snapshot.Processes {
		p := &snapshot.Processes[i]
		for _, b := range of(p) {
			block := Block{
				PID: p.PID, Service: p.ServiceName, Heap: string(b.Heap),
				Address: b.Address, Size: b.Size, Time: b.Time, Freed: b.Freed, Leaked: b.Leaked,
			}
			if len(b.Stack) > 0 {
				if stacks[&b.Stack[0]] == nil {
					stacks[&b.Stack[0]] = framesOf(b.Stack)
				}
				block.Stack = stacks[&b.Stack[0]]
			}
			all = append(all, block)
		}
	}
	slices.SortStableFunc(all, func(a, b Block) int { return a.Time.Compare(b.Time) })
	return all
}

func framesOf(stack []*profile.Frame) (frames []Frame) {
	for _, frame := range stack {
		for _, line := range frame.Lines {
			frames = append(frames, Frame{line.Function, line.File, line.Line})
		}
	}
	return frames
}
