package process

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"unsafe"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Handle applies a lifecycle event, or holds it behind earlier events.
func (t *Tracker) Handle(e *bpf.SharedLifecycle) {
	pid, isFork := e.Event.Process.Pid, e.Event.Kind == bpf.SharedEventKindEVENT_FORK
	held := t.IsHeld(pid, kernel.Time(e.Event.Time)) || isFork && t.holdOf[e.Parent.Pid] != nil
	if !held && t.tryApply(e, false) == nil {
		return
	}
	kept := *e
	step := func(force bool) *Process { return t.tryApply(&kept, force) }
	if isFork {
		t.holdFork(e.Parent.Pid, pid, step)
	} else {
		t.Hold(pid, 0, step)
	}
}

// tryApply is a Step. A fork waits until the parent is known, since the child may be
// gone before anyone can look at it.
func (t *Tracker) tryApply(e *bpf.SharedLifecycle, force bool) (waitsFor *Process) {
	if e.Event.Kind == bpf.SharedEventKindEVENT_FORK {
		parent := t.lookup(e.Parent)
		if parent != nil && parent.choice.selected && (!parent.described || parent.mappings == nil || parent.maps.wanted) &&
			parent.IsWorthWaiting(t.observe(parent)) && !force {
			return parent
		}
	}
	t.apply(e)
	return nil
}

func (t *Tracker) apply(e *bpf.SharedLifecycle) {
	at := kernel.Time(e.Event.Time)
	if p := t.all[e.Event.Process.Pid]; p != nil && at <= p.Began {
		return // A scan has already seen its outcome.
	}
	p := t.lookup(e.Event.Process)
	if p != nil && e.Event.Kind == bpf.SharedEventKindEVENT_EXIT {
		p.End = endOf(e.Flags)
	}
	switch kind := e.Event.Kind; {
	case kind == bpf.SharedEventKindEVENT_FORK:
		t.begin(e, Forked, t.lookup(e.Parent))
	case kind == bpf.SharedEventKindEVENT_EXEC && p == nil:
		t.begin(e, Found, t.lookup(e.Parent))
	case kind == bpf.SharedEventKindEVENT_EXEC:
		t.begin(e, Executed, p)
		if now := t.all[e.Event.Process.Pid]; now != nil && now.Included() {
			t.lastExec = at
		}
	case p == nil:
	case kind == bpf.SharedEventKindEVENT_EXIT && !p.published:
		// The kernel has removed any entry that it made itself.
		t.retire(p, at)
		delete(t.all, p.ID.Pid)
	case kind == bpf.SharedEventKindEVENT_EXIT:
		t.end(p, at)
	case kind == bpf.SharedEventKindEVENT_LEADER_EXIT:
		p.leaderGone, p.exitedThread = true, int(e.Event.Tid)
		t.notify(p)
	default:
		p.name = kernel.Comm(&e.Comm)
		t.reconsider(p, at)
	}
}

func endOf(flags bpf.SharedTaskFlag) profile.End {
	switch {
	case flags&bpf.SharedTaskFlagTASK_OUT_OF_MEMORY != 0:
		return profile.EndOOMKill
	case flags&bpf.SharedTaskFlagTASK_KILLED != 0:
		return profile.EndSignal
	}
	return profile.EndExit
}

// begin starts to follow a process. from is its parent or, after an exec, what
// it was before. It may be nil.
func (t *Tracker) begin(e *bpf.SharedLifecycle, origin Origin, from *Process) {
	p := &Process{
		ID:           e.Event.Process,
		Origin:       origin,
		Began:        kernel.Time(e.Event.Time),
		BeganAt:      kernel.Time(e.Event.Time).Wall(),
		tracker:      t,
		parent:       e.Parent,
		name:         kernel.Comm(&e.Comm),
		kernelThread: e.Flags&bpf.SharedTaskFlagTASK_KERNEL_THREAD != 0,
		leaderGone:   e.Flags&bpf.SharedTaskFlagTASK_LEADER_GONE != 0,
	}
	var inherited inheritedRules
	if from != nil {
		inherited = from.choice.passes
		p.inherit(from)
	}
	p.choice = t.selector.choose(p, p.ID.StartTime, inherited)
	if p.described {
		p.setServiceName()
	}

	old := t.all[p.ID.Pid]
	continues := old != nil && old.ID.StartTime == p.ID.StartTime
	if continues && p.choice.selected {
		// The kernel's entry stays, or the samples until the next one would be lost.
		t.retire(old, p.Began)
	} else if old != nil {
		t.end(old, p.Began)
	}
	t.all[p.ID.Pid] = p

	entered := e.Flags&bpf.SharedTaskFlagTASK_INHERITED_SELECTION != 0
	switch {
	case p.choice.selected && p.described:
		// Nothing is read of a forked child until it has something to report.
		const inheritedFlags = bpf.SharedSelectionFlagSELECT_THREADS | bpf.SharedSelectionFlagSELECT_CHILDREN
		if !entered || t.selector.flags(&p.choice) != inheritedFlags {
			t.publish(p)
		}
		t.listener.Update(p)
	case p.choice.selected:
		t.admit(p)
	case origin != Forked || entered:
		t.withdraw(p)
	}
	p.copyOf = nil
}

// inherit takes over what may no longer be readable by the time it is needed.
func (p *Process) inherit(from *Process) {
	if p.Origin == Found {
		return
	}
	p.cgroupFile, p.serviceVariable, p.Details.Root = from.cgroupFile, from.serviceVariable, from.Details.Root
	p.declared = from.declared
	switch {
	case p.Origin == Forked:
		p.copyOf, p.executablePath, p.arguments, p.slowUntil = from, from.executablePath, from.arguments, from.slowUntil
		p.commandName = from.commandName
		if from.choice.selected {
			p.mappings, p.maps.wanted = from.mappings, from.maps.wanted
			p.sharesMappings, from.sharesMappings, p.replaced = true, true, from.replaced
			p.Details, p.described = from.Details, from.described
			p.Details.OwnPID = p.PID()
		}
	case from.nextMappings != nil:
		p.mappings, p.executablePath = from.nextMappings.mappings, from.nextMappings.executable
	}
}

func (t *Tracker) admit(p *Process) {
	if p.Included() {
		_ = t.observe(p) // A timeout brings another Update.
	} else {
		t.publish(p)
	}
	t.notify(p)
}

func (t *Tracker) notify(p *Process) {
	if !p.choice.selected {
		return
	}
	// Then a probe that looks at the files after its next Env.Do finds them open.
	if t.prompt && p.Included() && p.observed {
		_ = p.OpenFiles()
	}
	t.listener.Update(p)
}

func (t *Tracker) retire(p *Process, at kernel.Time) {
	p.Ended = at
	t.Keep(p)
	if p.choice.selected {
		t.listener.Remove(p)
	}
}

func (t *Tracker) end(p *Process, at kernel.Time) {
	t.retire(p, at)
	if p.choice.selected {
		t.withdraw(p)
	}
	delete(t.all, p.ID.Pid)
}

// reconsider applies the rules again, to a process that has changed.
func (t *Tracker) reconsider(p *Process, at kernel.Time) {
	if !p.kernelThread && !p.IsAlive() {
		return // What it has become cannot be read, and its end is on the way.
	}
	was, now := p.choice, t.selector.choose(p, p.ID.StartTime, p.choice.inherited)
	if was.selected == now.selected && (was.rule == nil) == (now.rule == nil) {
		p.choice = now
		if p.observed || p.described {
			p.cgroup()
			p.setNames()
		}
		if t.selector.flags(&was) != t.selector.flags(&now) || !maps.Equal(was.threads, now.threads) {
			t.publish(p)
		}
	} else {
		// The probes may still hold p's last figures, so it goes on as a new Process.
		next := *p
		next.choice, next.Origin, next.Began, next.BeganAt = now, Found, at, at.Wall()
		next.observed, next.space, next.mappings = false, 0, slices.Clone(p.mappings)
		next.details, next.maps = reading{}, reading{wanted: p.maps.wanted}
		t.end(p, at)
		t.all[p.ID.Pid] = &next
		if now.selected {
			t.admit(&next)
		}
	}
	if now.passes != was.passes {
		t.propagateRules(p.ID, now.passes, at)
	}
}

// propagateRules extends rules that have come to match a process to its living children.
func (t *Tracker) propagateRules(parent bpf.SharedProcessId, l inheritedRules, at kernel.Time) {
	for _, child := range t.all {
		if child.parent.Pid != parent.Pid || child.parent.StartTime != parent.StartTime {
			continue
		}
		inherited := &child.choice.inherited
		*inherited = inheritedRules{cmp.Or(inherited.include, l.include), cmp.Or(inherited.exclude, l.exclude)}
		t.reconsiderInOrder(child, at)
	}
}

func (t *Tracker) reconsiderInOrder(p *Process, at kernel.Time) {
	t.inOrder(p.ID.Pid, func() {
		if p.Ended == 0 {
			t.reconsider(p, at)
		}
	})
}

// advance applies the changes to address spaces that were made by the given time.
func (t *Tracker) advance(until kernel.Time) {
	for {
		c, ok := t.sideband.next(until)
		if !ok {
			return
		}
		if h := t.holdOf[c.pid]; h == nil {
			t.applyChange(c)
		} else {
			t.holdChange(h, c)
		}
	}
}

func (t *Tracker) holdChange(h *hold, c change) {
	if c.kind != mapped {
		h.replaced[c.pid] = c.time
	}
	t.inOrder(c.pid, func() { t.applyChange(c) })
}

func (t *Tracker) applyChange(c change) {
	switch p := t.all[c.pid]; {
	case p == nil || c.time <= p.Began || c.kind == reused:
	case c.kind == replaced:
		p.nextMappings = &image{}
	case p.nextMappings != nil:
		p.nextMappings.add(c.mapping)
	case p.mappings != nil:
		p.addNewMapping(c.mapping)
		if c.mapping.source != nil {
			t.notify(p)
		}
	}
}

// image is the address space that an exec is building.
type image struct {
	mappings   mappings
	executable string
}

func (i *image) add(m Mapping) {
	// The kernel maps the program before its interpreter.
	if i.mappings == nil && m.source != nil {
		i.executable = m.source.path
	}
	if len(i.mappings) < maxMappings {
		i.mappings.insert(m)
	}
}

// scan brings the table in line with the processes that are running.
func (t *Tracker) scan() error {
	began := kernel.Now()
	reader, err := t.list.Open()
	if err != nil {
		return kernel.Explain("list processes", err)
	}
	defer reader.Close()
	records, err := io.ReadAll(reader)
	if err != nil {
		return fmt.Errorf("list processes: %w", err)
	}

	running := map[uint32]*bpf.SharedLifecycle{}
	for record := range slices.Chunk(records, int(unsafe.Sizeof(bpf.SharedLifecycle{}))) {
		e := kernel.As[bpf.SharedLifecycle](record)
		running[e.Event.Process.Pid] = e
	}
	for pid, p := range t.all {
		if running[pid] == nil {
			t.end(p, began)
		}
	}
	var visit func(pid uint32)
	visit = func(pid uint32) {
		e := running[pid]
		if e == nil {
			return
		}
		delete(running, pid)
		visit(e.Parent.Pid)
		switch p := t.lookup(e.Event.Process); {
		case p == nil:
			t.begin(e, Found, t.lookup(e.Parent))
		case p.ID != e.Event.Process:
			t.begin(e, Found, p)
		}
	}
	for pid := range running {
		visit(pid)
	}
	return nil
}
