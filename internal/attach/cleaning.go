package attach

import (
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// minCleaningWork keeps a cleaning that fails at once from being repeated without a pause.
const minCleaningWork = time.Millisecond

// beginCleaning removes the breakpoints of all children that have been born by now. One pass
// over a file serves every family that has probes on it. It needs Engine.mu.
func (e *Engine) beginCleaning(now kernel.Time) {
	cs := &e.children
	parents := cs.unheardOf
	cs.cleaningSince, cs.unheardOf = now, map[*meter]bool{}
	for _, c := range cs.byPID {
		if _, clean := c.cleanedAt(); !clean {
			parents[c.parent] = true
		}
	}
	files := breakpointsOf(parents)
	e.running.Go(func() {
		work, ok := e.clean(files)
		e.locked(func() {
			cs.cleaningSince = 0
			e.host.ChargeCleaning(max(work, minCleaningWork))
			for m := range parents {
				if ok {
					m.markCleaned(now, kernel.Now())
				}
			}
		})
		e.readNotices()
	})
}

// breakpointsOf returns the sites that the given processes have probes on, by file and offset.
func breakpointsOf(parents map[*meter]bool) map[*process.Object]map[uint64]uprobe.Site {
	files := map[*process.Object]map[uint64]uprobe.Site{}
	for m := range parents {
		for a := range m.attachments {
			if files[a.object] == nil {
				files[a.object] = map[uint64]uprobe.Site{}
			}
			for _, site := range a.sites {
				files[a.object][site.Offset] = site
			}
		}
	}
	return files
}

// clean returns the CPU time that it took, and whether every file was done.
func (e *Engine) clean(files map[*process.Object]map[uint64]uprobe.Site) (total time.Duration, ok bool) {
	ok = true
	for o, byOffset := range files {
		release := e.attaching.acquire(e.closing)
		if release == nil {
			return total, false
		}
		sites := slices.Collect(maps.Values(byOffset))
		work, err := inKernel(len(sites), release, func() error { return e.programs.cleaner.Clean(o, sites) })
		total, ok = total+work, ok && err == nil
	}
	return total, ok
}

// checkCleaning looks whether breakpoints that are being removed have gone. Closing a link takes
// them out within milliseconds, but returns up to a tenth of a second later, and a child must not
// be charged for that. The kernel treats all processes at once, so one stands for its family.
// It needs Engine.mu.
func (e *Engine) checkCleaning(pid uint32, c *child) {
	m, cleaningSince := c.parent, e.children.cleaningSince
	leaving := m.isLeaving()
	if m.checking || !leaving && (cleaningSince <= c.born || c.adopted || c.sharesMemory) {
		return
	}
	if leaving {
		pid = m.id.Pid
	}
	var addresses []uint64
	for a := range m.attachments {
		for _, site := range a.sites {
			addresses = append(addresses, a.base+site.Offset)
		}
	}
	m.checking = true
	began, attached := kernel.Now(), m.everAttached
	e.running.Go(func() {
		gone := uprobe.BreakpointsAreGone(int(pid), addresses)
		e.locked(func() {
			switch m.checking = false; {
			case !gone:
			case !leaving:
				m.markCleaned(cleaningSince, began)
			case attached == m.everAttached:
				m.markEmpty(began)
			}
		})
	})
}
