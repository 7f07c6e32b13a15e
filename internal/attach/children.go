package attach

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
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
)

// children is the children that may have inherited breakpoints. It is under Engine.mu.
type children struct {
	byPID map[uint32]*child
	// unheardOf has the processes that may have forked a child whose notice was lost.
	unheardOf map[*meter]bool
	timer     *time.Timer
	// cleaningSince is 0 unless breakpoints are being removed.
	cleaningSince kernel.Time
}

type child struct {
	parent *meter
	// cleaned is when it lost its breakpoints. It is 0 until cleanedAt has found that out.
	born, cleaned kernel.Time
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
	if m := c.parent; c.cleaned == 0 && m.cleanIfBornBefore > c.born && (!c.sharesMemory || !m.hasBreakpoints) {
		c.cleaned = m.cleanedAt
	}
	return c.cleaned, c.cleaned != 0
}

// charge takes in the child's CPU time so far. Of a child that has been cleaned, one core's worth
// counts up to then, which is too little only if it had started busy threads by that time.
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
			e.checkCleaning(pid, c)
			due = due || !c.sharesMemory && !c.parent.isLeaving() && (c.counted >= cleanAfterCPU || age >= cleanAfter)
			next = min(next, age/4)
		}
	}
	if due && cs.cleaningSince == 0 && (e.options.Unlimited || e.host.WaitToClean() == 0) {
		e.beginCleaning(now)
	}
	if len(cs.byPID)+len(cs.unheardOf) > 0 {
		cs.timer.Reset(max(next, minWatchEvery, time.Duration(len(cs.byPID))*watchEveryPerChild))
	}
}
