package process

import (
	"errors"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// Listener hears of selected processes.
type Listener interface {
	// Update is called when p is selected, maps a file, or loses its main thread, and
	// again when something that was not read in time has been.
	Update(p *Process)
	// Remove is called when p exits, execs or stops being selected.
	Remove(p *Process)
}

// Options configures a Tracker.
type Options struct {
	Include, Exclude []Rule
	// Prompt makes every new process and mapping wake the event loop, for
	// probes that have to attach to them.
	Prompt bool
	// HeldBytes bounds the events that wait for the files of their processes.
	HeldBytes int
	// FindsNames is service_names: auto.
	FindsNames bool
	// NearlyMatches, unless it is nil, hears once of each pattern for an executable that fits only the link that a process was started by.
	NearlyMatches func(pattern, startedAs, executable string)
}

// Tracker follows processes, and tells the kernel which are selected.
type Tracker struct {
	kernel   *kernel.Kernel
	listener Listener
	selector selector
	objects  bpf.ProcessObjects
	links    kernel.Links
	list     *link.Iter
	sideband *sideband
	files    *files

	// all has the unselected processes too, whose descendants may be selected.
	all       map[uint32]*Process
	lastSpace uint32
	// lastExec is that of an included process.
	lastExec kernel.Time
	// The counts of lost events that have been made up for.
	mendedEvents       uint64
	mendedGaps         int64
	lost               map[string]int64
	prompt, findsNames bool
	// cgroupRoot is where the collector's cgroup namespace begins.
	cgroupRoot string

	// fetches has those that were not done at once.
	fetches                 []*fetch
	owed                    map[*Process]*owedUpdate
	holds                   map[*hold]bool
	holdOf                  map[uint32]*hold
	heldBytes, maxHeldBytes int
}

// Open starts the kernel's reports. Nothing is selected until Start.
func Open(k *kernel.Kernel, o Options) (_ *Tracker, err error) {
	t := &Tracker{
		kernel:       k,
		selector:     selector{include: o.Include, exclude: o.Exclude, bound: map[*Rule]uint64{}, nearlyMatches: o.NearlyMatches},
		files:        newFiles(),
		all:          map[uint32]*Process{},
		prompt:       o.Prompt,
		findsNames:   o.FindsNames,
		cgroupRoot:   namespaceRoot(),
		owed:         map[*Process]*owedUpdate{},
		holds:        map[*hold]bool{},
		holdOf:       map[uint32]*hold{},
		maxHeldBytes: o.HeldBytes,
		// A rise can only be seen in a counter that was there before.
		lost: map[string]int64{"out_of_descriptors": 0, "unknown_process": 0},
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	spec, err := bpf.LoadProcess()
	if err != nil {
		return nil, err
	}
	urgent := o.Prompt || len(o.Include)+len(o.Exclude) > 0
	if err := k.Load(spec, map[string]any{bpf.ProcessVarChangesAreUrgent: urgent}, &t.objects); err != nil {
		return nil, err
	}
	if t.sideband, err = openSideband(k.Ring, o.Prompt); err != nil {
		return nil, err
	}
	programs := []*ebpf.Program{t.objects.OnExit, t.objects.OnExec, t.objects.OnFork, t.objects.OnCgroupMove}
	if t.selector.anyRule(func(r Rule) bool { return r.Comm != nil }) {
		programs = append(programs, t.objects.OnRename)
	}
	if err := t.links.AttachTracing(programs...); err != nil {
		return nil, err
	}
	t.list, err = link.AttachIter(link.IterOptions{Program: t.objects.ListProcesses})
	return t, kernel.Explain("attach the task iterator", err)
}

// Start selects among the running processes.
func (t *Tracker) Start(l Listener) error {
	t.listener = l
	return t.scan()
}

// Selected returns nil unless the process lives and is selected.
func (t *Tracker) Selected(id bpf.SharedProcessId) *Process {
	if p := t.lookup(id); p != nil && p.ID == id && p.choice.selected {
		return p
	}
	return nil
}

// Unmatched returns the indexes of the include rules whose pid or tid has
// matched no process.
func (t *Tracker) Unmatched() (indexes []int) {
	for i := range t.selector.include {
		r := &t.selector.include[i]
		if _, bound := t.selector.bound[r]; !bound && (r.PID != 0 || r.TID != 0) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// Find returns the selected process that an event is from, with its mappings as
// they were at the time, or nil. Its error is a slowio.ErrTimeout, and means that
// the process is yet to be read in full.
func (t *Tracker) Find(s kernel.Sample) (*Process, error) {
	t.advance(s.Time())
	p := t.lookup(s.Event.Process)
	// A sample without a user stack may be from within an exec, whose event is yet
	// to come, or from the rest of an exit.
	if (p == nil || p.ID != s.Event.Process) && s.Walk != bpf.SharedWalkWALK_NONE {
		t.lost["unknown_process"]++
		return nil, nil
	}
	if p == nil || !p.choice.selected {
		return nil, nil
	}
	return p, t.observe(p)
}

// lookup finds a process whichever program it runs.
func (t *Tracker) lookup(id bpf.SharedProcessId) *Process {
	if p := t.all[id.Pid]; p != nil && p.ID.StartTime == id.StartTime {
		return p
	}
	return nil
}

// observe reads what is needed of a process once there is something to report. Its
// error is a timeout.
func (t *Tracker) observe(p *Process) error {
	first := !p.observed
	if first {
		p.observed, p.details.wanted = true, true
		p.maps.wanted = p.maps.wanted || p.mappings == nil && !p.kernelThread
	}
	err := p.complete(&p.details, p.readDetails)
	if err != nil && first {
		p.setNames()
	}
	if other := p.complete(&p.maps, p.readMaps); other != nil && !errors.Is(err, slowio.ErrPending) {
		err = other
	}
	if first {
		t.renewSpace(p)
	}
	return err
}

func (t *Tracker) renewSpace(p *Process) {
	t.lastSpace++
	p.space = t.lastSpace
	t.publish(p)
}

// publish tells the kernel of a selected process.
func (t *Tracker) publish(p *Process) {
	if !p.choice.selected {
		return
	}
	p.published = true
	var err error
	for tid, selected := range p.choice.threads {
		var thread bpf.SharedSelection
		if selected {
			thread.Flags = bpf.SharedSelectionFlagSELECT_THREADS
		}
		err = errors.Join(err, t.kernel.Selected.Put(p.key(tid), &thread))
	}
	entry := bpf.SharedSelection{Flags: t.selector.flags(&p.choice), Space: p.space, ExecCount: p.ID.ExecCount}
	if err != nil || t.kernel.Selected.Put(p.key(0), &entry) != nil {
		t.lost["process_table_full"]++
	}
}

// withdraw removes the process's entries, which the kernel may have done already.
func (t *Tracker) withdraw(p *Process) {
	_ = t.kernel.Selected.Delete(p.key(0))
	for tid := range p.choice.threads {
		_ = t.kernel.Selected.Delete(p.key(tid))
	}
}

func (p *Process) key(tid uint32) *bpf.SharedTaskKey {
	return &bpf.SharedTaskKey{StartTime: p.ID.StartTime, Pid: p.ID.Pid, Tid: tid}
}

// Settle is called when the ring has been drained up to the given time. It
// applies the remaining mappings and what workers have read, and makes up for lost events.
func (t *Tracker) Settle(drained kernel.Time) error {
	t.advance(drained)
	t.Resume()
	if t.mendedGaps != t.sideband.gaps {
		t.mendedGaps = t.sideband.gaps
		for _, p := range t.all {
			if p.observed {
				_ = p.readMappings() // A timeout brings another Update.
				t.notify(p)
			} else {
				p.mappings = nil
			}
		}
	}
	if lost := t.kernel.Lost(bpf.SharedLossLOSS_LIFECYCLE); lost != t.mendedEvents {
		t.ForceHeld()
		if err := t.scan(); err != nil {
			return err
		}
		t.mendedEvents = lost
	}
	return nil
}

// IsLoading reports whether an included process has just begun a new program.
func (t *Tracker) IsLoading() bool { return kernel.Now().Sub(t.lastExec) < 100*time.Millisecond }

// Refresh looks, once an interval, for the changes that no event reports.
func (t *Tracker) Refresh() error {
	now, changeable := kernel.Now(), t.selector.anyRule(func(r Rule) bool { return r.CommandLine != nil || r.TID != 0 })
	for _, p := range t.all {
		outOfFDs := p.outOfFDs
		if outOfFDs {
			t.feed(p)
		}
		if outOfFDs || changeable {
			t.reconsiderInOrder(p, now)
		}
	}
	opened, err := t.sideband.events.Refresh()
	if opened {
		t.sideband.gaps++
	}
	return err
}

// feed tries again what could not be read of a process for want of descriptors.
func (t *Tracker) feed(p *Process) {
	p.outOfFDs = false
	for _, m := range p.mappings {
		if m.source != nil {
			m.source.failedIn = 0
		}
	}
	if p.observed {
		p.details.wanted, p.maps.wanted = true, !p.kernelThread
		_ = t.observe(p) // A timeout brings another Update.
	}
	t.notify(p)
}

// Object returns the open file with the given ID, and keeps it open through the
// next Sweep.
func (t *Tracker) Object(id uint64) *Object {
	o := t.files.byID[id]
	if o != nil {
		o.usedIn = t.files.interval
	}
	return o
}

// BeginInterval starts the period in which files count as used. Every stack that
// is still needed must then pass its files through Object.
func (t *Tracker) BeginInterval() { t.files.interval++ }

// Keep holds a process's root directory open through the next Sweep.
func (t *Tracker) Keep(p *Process) {
	if p.Details.Root != nil {
		t.files.rootsUsedIn[p.Details.Root] = t.files.interval
	}
}

// Sweep lets go of the files and roots that no process has and that have not been
// used since BeginInterval. It calls forget for each file first.
func (t *Tracker) Sweep(forget func(*Object)) Unused {
	for _, p := range t.all {
		t.Keep(p)
		for _, m := range p.mappings {
			if m.source != nil && m.source.object != nil {
				m.source.object.usedIn = t.files.interval
			}
		}
	}
	return t.files.sweep(forget)
}

// Stats is what the tracker reports about itself.
type Stats struct {
	Selected, OpenFiles int
	Lost, RefusedFiles  map[string]int64
}

// Stats returns totals since Open. Its maps are valid until the next call on the tracker.
func (t *Tracker) Stats() Stats {
	t.lost["mapping_records"] = t.sideband.gaps
	s := Stats{OpenFiles: len(t.files.byIdentity), Lost: t.lost, RefusedFiles: t.files.refused}
	for _, p := range t.all {
		if p.choice.selected {
			s.Selected++
		}
	}
	return s
}

// Close detaches the programs and closes every file.
func (t *Tracker) Close() {
	t.links.Close()
	if t.list != nil {
		_ = t.list.Close()
	}
	if t.sideband != nil {
		t.sideband.events.Close()
	}
	_ = t.objects.Close()
	t.abandonFetches()
	t.BeginInterval()
	t.files.sweep(func(*Object) {}).Close()
}
