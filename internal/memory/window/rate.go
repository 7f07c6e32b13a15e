package window

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

const (
	// Above this share of a process's CPU time, what probes cost is not known well
	// enough to subtract it.
	maxProbeShare = 0.65
	// minCleanCPU is several ticks of the CPU clock, which only moves with them.
	minCleanCPU = 0.02
	// A reference call must have run minHits times in windows before its allocations per hit are trusted.
	minHits = 10
	// decay weighs the last thirty or so measurements most.
	decay = 31.0 / 32
)

// Period is a time during which probes were attached.
type Period struct {
	Began  kernel.Time
	Length time.Duration
	// CPU is the process's CPU time, and Spent the part of it that the probes took.
	CPU, Spent    time.Duration
	ReferenceHits uint64
	// NetBlocks is the allocations less the frees, also of blocks from before.
	NetBlocks int64
	// CutShort is set if it ended early because of its cost.
	CutShort bool
}

// tempo is decaying sums of events, of CPU seconds, and of the part of those that probes took.
type tempo struct{ events, cpu, spent float64 }

func (t *tempo) add(events float64, p Period) {
	*t = tempo{t.events*decay + events, t.cpu*decay + p.CPU.Seconds(), t.spent*decay + p.Spent.Seconds()}
}

// swamped reports whether the probes are known to take too much of the time.
func (t *tempo) swamped() bool { return t.cpu > minCleanCPU && t.spent > maxProbeShare*t.cpu }

// perSecond returns the events per second of the CPU time that the probes left.
func (t *tempo) perSecond() (float64, bool) {
	return t.events / (t.cpu - t.spent), t.cpu-t.spent >= minCleanCPU && !t.swamped()
}

// rate estimates how many allocations the process makes per second of CPU time
// when nothing slows it.
//
// If the probes take a modest part of a window, they are subtracted. If the process sleeps through most
// of a window even so, it does no less than usual, and the wall clock serves. Otherwise a
// reference call is used: one call instruction that runs rarely. Windows show how many
// allocations go with each of its hits, and probed alone it shows the true rate.
type rate struct {
	inWindows, alone tempo
	// Of all windows: how long they lasted, for how long the process ran in them, and the
	// allocations of those that were cut short.
	length, awake, cut float64
	// Of the windows in which the reference call was probed too.
	allocations, hits float64
}

func (r *rate) addWindow(allocations int, p Period, withReference bool) {
	r.inWindows.add(float64(allocations), p)
	r.length, r.awake, r.cut = r.length*decay+p.Length.Seconds(), r.awake*decay+max(p.CPU, p.Spent).Seconds(), r.cut*decay
	if p.CutShort {
		r.cut += float64(allocations)
	}
	if withReference {
		r.allocations, r.hits = r.allocations*decay+float64(allocations), r.hits*decay+float64(p.ReferenceHits)
	}
}

func (r *rate) forgetReference() { r.alone, r.allocations, r.hits = tempo{}, 0, 0 }

// goesByClock reports whether the wall clock gives the best estimate.
func (r *rate) goesByClock() bool {
	_, direct := r.inWindows.perSecond()
	return !direct && r.length >= minCleanCPU && r.awake < r.length/2 && r.cut <= r.inWindows.events/2
}

func (r *rate) estimate() (float64, bool) {
	if direct, ok := r.inWindows.perSecond(); ok {
		return direct, true
	}
	hitRate, ok := r.alone.perSecond()
	return hitRate * r.allocations / r.hits, ok && r.hits >= minHits
}

// referenceFails reports a reference call that costs too much to probe, or that runs by the clock
// and so does not slow down with the program.
func (r *rate) referenceFails() bool {
	estimate, ok := r.estimate()
	return r.alone.swamped() || r.hits > r.allocations+minHits ||
		ok && r.inWindows.swamped() && estimate < 1.5*r.inWindows.events/r.inWindows.cpu
}
