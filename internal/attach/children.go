package attach

import (
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
)

// A forked child has its parent's breakpoints. It traps on them like the parent, but no
// program runs, so nothing can count its traps.
//
// Under uprobe_multi they stay until some link to the same instructions is closed. Until
// then all of the child's CPU time is charged to the parent, which is an upper bound. With
// perf-event uprobes the kernel removes each at its first hit, and an estimate is charged.
const (
	// selfCleaningCost is that estimate: a few breakpoints, and a copy of a page for each.
	selfCleaningCost = 100 * time.Microsecond
	// A child is cleaned once it has used cleanAfterCPU or lived for cleanAfter. Most have
	// exited or executed another program by then, which costs nothing.
	cleanAfterCPU, cleanAfter = time.Millisecond, 50 * time.Millisecond
	// spawnCPU is not charged for a child of vfork or posix_spawn, as its exec takes that long.
	spawnCPU = time.Millisecond
	// clockLag is how late a running process's CPU clock can be.
	clockLag = 10 * time.Millisecond

	// The children's clocks are read this often, and less so as they get older or more.
	minWatchEvery, maxWatchEvery = 4 * time.Millisecond, 100 * time.Millisecond
	watchEveryPerChild           = 200 * time.Microsecond
	// minCleaningWork keeps a cleaning that fails at once from being repeated without a pause.
	minCleaningWork = time.Millisecond
)

// children is the children that may have inherited breakpoints. It is under Engine.mu.
type children struct {
	byPID map[uint32]*child
	// unheardOf has the parents of those whose notices may have been lost.
	unheardOf map[*meter]bool
	timer     *time.Timer
	// cleaning is set while breakpoints are being removed.
	cleaning bool
}

type child struct {
	parent *meter
	born   kernel.Time
	// counted is its CPU time that has been dealt with.
	counted time.Duration
	// sharesMemory means that it cannot be cleaned apart from its parent.
	sharesMemory bool
	// adopted means that it has probes of its own, which count its traps.
	adopted bool
}

func (e *Engine) addChild(parent *meter, n *bpf.AttachNotice, charged map[*meter]bool) {
	c := &child{parent: parent, born: kernel.Time(n.Time), sharesMemory: n.SharesMemory != 0}
	switch {
	case e.programs.cleaner != nil:
		if c.sharesMemory {
			c.counted = spawnCPU
		}
		e.children.byPID[n.Pid] = c
	case !c.sharesMemory: // Otherwise the parent's own programs run.
		parent.inherited += selfCleaningCost
		charged[parent] = true
	}
}

// cleanedAt returns when the child lost its breakpoints, if it has.
func (c *child) cleanedAt() (kernel.Time, bool) {
	at := c.parent.cleanedAt
	return at, at > c.born && (!c.sharesMemory || c.parent.attachments == 0)
}

// charge takes in the child's CPU time so far.
func (c *child) charge(cpu time.Duration, charged map[*meter]bool) {
	if at, clean := c.cleanedAt(); clean {
		cpu = min(cpu, at.Sub(c.born))
	}
	if cpu > c.counted && !c.adopted {
		c.parent.inherited += cpu - c.counted
		charged[c.parent] = true
	}
	c.counted = max(c.counted, cpu)
}

func (cs *children) end(pid uint32, cpu time.Duration, charged map[*meter]bool) {
	if c := cs.byPID[pid]; c != nil {
		c.charge(cpu, charged)
		delete(cs.byPID, pid)
	}
}

func (cs *children) adopt(pid uint32) {
	if c := cs.byPID[pid]; c != nil {
		c.adopted = true
	}
}

// watchChildren charges for the living ones, has them cleaned when that is due, and sets the
// time to look again.
func (e *Engine) watchChildren(charged map[*meter]bool) {
	cs, now := &e.children, kernel.Now()
	due, next := len(cs.unheardOf) > 0, maxWatchEvery
	for pid, c := range cs.byPID {
		c.charge(process.CPUTime(int(pid)), charged)
		at, clean := c.cleanedAt()
		switch age := now.Sub(c.born); {
		case clean && now.Sub(at) > clockLag:
			delete(cs.byPID, pid)
		case clean:
			next = min(next, 2*clockLag)
		default:
			due = due || !c.sharesMemory && (c.counted >= cleanAfterCPU || age >= cleanAfter)
			next = min(next, age/4)
		}
	}
	if due && !cs.cleaning && (e.options.Unlimited || e.host.WaitToClean() == 0) {
		e.beginCleaning(now)
	}
	if len(cs.byPID)+len(cs.unheardOf) > 0 {
		cs.timer.Reset(max(next, minWatchEvery, time.Duration(len(cs.byPID))*watchEveryPerChild))
	}
}

// beginCleaning removes the breakpoints of all children that have been born by now. One pass
// over a file serves every family that has probes on it.
func (e *Engine) beginCleaning(now kernel.Time) {
	cs := &e.children
	parents := cs.unheardOf
	cs.cleaning, cs.unheardOf = true, map[*meter]bool{}
	for _, c := range cs.byPID {
		if _, clean := c.cleanedAt(); !clean {
			parents[c.parent] = true
		}
	}
	files := breakpointsOf(parents)
	e.running.Go(func() {
		work, ok := e.clean(files)
		e.locked(func() {
			cs.cleaning = false
			e.host.ChargeCleaning(max(work, minCleaningWork))
			for m := range parents {
				if ok {
					m.markCleaned(now)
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
		for _, s := range m.sessions {
			for a := range s.attachments {
				if files[a.object] == nil {
					files[a.object] = map[uint64]uprobe.Site{}
				}
				for _, site := range a.sites {
					files[a.object][site.Offset] = site
				}
			}
		}
	}
	return files
}

// clean returns the CPU time that it took, and whether every file was done. It is called
// without Engine.mu.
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
