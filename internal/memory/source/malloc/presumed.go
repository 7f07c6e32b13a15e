package malloc

import (
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/window"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

var _ probe.Preparer = (*Probe)(nil)

// Prepare looks for every block that is presumed live, whether or not its process still has windows.
func (p *Probe) Prepare() {
	var tracers []*tracer
	p.env.Do(func() {
		tracers = slices.DeleteFunc(slices.Collect(maps.Values(p.tracers)), func(t *tracer) bool { return t.state == nil || t.state.survivors.Len() == 0 })
	})
	for _, t := range tracers {
		p.check(t, true, false)
	}
}

// check reads the blocks that are new among the presumed, or all. It is called without the event lock.
// young is as in Survivors.Check.
func (p *Probe) check(t *tracer, all, young bool) {
	var readings []window.Reading
	var thread int
	p.env.Do(func() {
		if t.isWanted() && t.state != nil {
			readings, thread = t.state.survivors.ToCheck(all), t.process.LiveThread()
		}
	})
	began := kernel.Now()
	if len(readings) == 0 || !read(thread, readings) {
		return
	}
	p.env.Do(func() {
		// What was read of a process that is ending says nothing of its blocks.
		if !t.isWanted() || !t.process.IsCurrent() || process.CPUTime(t.process.PID()) == 0 || all && !t.process.IsAlive() {
			return
		}
		t.state.survivors.Check(readings, began, young)
		if all {
			t.state.checkedAt = began
		}
	})
}

func read(thread int, readings []window.Reading) (answered bool) {
	return window.Read(readings, func(addresses []uint64, buffers [][]byte) []bool {
		return process.ReadScattered(thread, addresses, buffers)
	})
}
