package malloc

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// maxFiles is how many allocators one process can have: a bit each in its slot.
	maxFiles = 63
	// loadingTime is how long a new process gets to map its allocator.
	loadingTime = time.Second
)

var (
	errNoAllocator = errors.New("none of its files has symbols for malloc and free, as with a stripped static " +
		"or a 32-bit program; heap.libraries and heap.symbol_prefixes can name another allocator")
	errNoWindows = errors.New("tracing it costs more than heap.max_overhead_percent, and windows need Linux 6.6 " +
		"with uprobe_multi fixed; run it with LD_PRELOAD=libebpfprof.so, or raise the limit")
)

// tracer is the probe's state for one process. It implements attach.Tracer.
type tracer struct {
	probe   *Probe
	process *process.Process
	session *attach.Session
	// slot is nil while the kernel has no heap for the process. Only the session's worker writes it.
	slot atomic.Pointer[slot]

	// Under the event lock.
	state *heapState
	// forgotten has the addresses of blocks that the heap has dropped, but the kernel's table still holds.
	forgotten []uint64
	// explained is set once the log has said why the process may have no figures.
	explained bool
	// dismissed is set when another source has taken the process over.
	dismissed bool

	// Only the session's worker uses the rest. A file's index in plans is its bit in the slot.
	plans []*plan
	// usedFiles and usedFunctions are those of the last slot.
	usedFiles, usedFunctions uint64
	// sampler is nil unless the process is sampled in windows.
	sampler *sampler
}

// Add implements attach.Tracer.
func (t *tracer) Add(_ *process.Object, detail any) error {
	if len(t.plans) == maxFiles {
		return fmt.Errorf("the process has more than %d allocators", maxFiles)
	}
	pl, _ := detail.(*plan)
	t.plans = append(t.plans, pl)
	return nil
}

// fileNumber returns the place of a file in plans, or -1.
func (t *tracer) fileNumber(o *process.Object) int {
	return slices.IndexFunc(t.plans, func(pl *plan) bool { return pl.object == o })
}

// Stages implements attach.Tracer.
func (t *tracer) Stages(o *process.Object) ([]attach.Stage, error) {
	if t.slot.Load() == nil {
		if err := t.claimSlot(); err != nil {
			return nil, err
		}
	}
	file := t.fileNumber(o)
	return t.stages(t.plans[file].probes(allFunctions), file), nil
}

func (t *tracer) stages(probes []probeSite, file int) []attach.Stage {
	pairs := t.probe.env.Uprobes.Attacher().CanPair(t.session.Target())
	return t.probe.programs.stages(probes, t.slot.Load().index, uint8(file), pairs)
}

func (t *tracer) claimSlot() error {
	claimed, err := t.probe.programs.table.claim(t.process.ID, t.session.Meter())
	t.slot.Store(claimed)
	return err
}

// placed starts to count a file's calls, now that its frees are seen too. It is called by the
// session's worker, under the event lock.
func (t *tracer) placed(o *process.Object) {
	slot, file := t.slot.Load(), t.fileNumber(o)
	t.openState()
	t.state.attach(slot, t.plans[file], file)
	atomic.OrUint64(&slot.Enabled, 1<<file)
}

// openState needs the event lock.
func (t *tracer) openState() {
	if t.state == nil {
		t.state = newHeapState(t.probe, t.session)
	}
}

// Pause implements attach.Tracer.
func (t *tracer) Pause() { atomic.StoreUint64(&t.slot.Load().Enabled, 0) }

// leaveSlot has the heap let go of the slot. It needs the event lock.
func (t *tracer) leaveSlot() {
	if t.state != nil && t.state.slot != nil {
		t.state.survivors.HasHeaders = t.state.usesOnlyGlibc()
		t.forgotten = append(t.forgotten, t.state.detach()...)
	}
}

// Reset implements attach.Tracer.
func (t *tracer) Reset() {
	t.sampler = nil
	slot := t.slot.Swap(nil)
	if slot == nil {
		return
	}
	var forgotten []uint64
	t.probe.env.Do(func() { forgotten, t.forgotten = t.forgotten, nil })
	t.usedFiles, t.usedFunctions = atomic.LoadUint64(&slot.UsedFiles), atomic.LoadUint64(&slot.UsedFunctions)
	t.probe.programs.table.release(slot, forgotten)
}

// StartSampling implements attach.Tracer.
func (t *tracer) StartSampling() bool {
	err := errNoWindows
	if t.probe.env.Uprobes.Attacher().UsesMulti(t.session.Target()) {
		err = t.claimSlot()
	}
	if err != nil {
		t.fail("over_budget", err)
		return false
	}
	slot := t.slot.Load()
	slot.Mode, slot.UsedFiles, slot.UsedFunctions = bpf.HeapHeapModeMODE_WINDOW_FREES, t.usedFiles, t.usedFunctions
	t.sampler = newSampler(t, slot)
	return true
}

// Sample implements attach.Tracer.
func (t *tracer) Sample() budget.Window { return t.sampler.step() }

// Close implements attach.Tracer.
func (t *tracer) Close() {
	// If the probe is closing, the whole table is about to go, and need not be emptied.
	if !t.probe.closing.Load() {
		t.Reset()
	}
}

// isWanted reports whether the process is still selected, and measured by this source. It needs
// the event lock.
func (t *tracer) isWanted() bool { return t.process.Ended == 0 && !t.dismissed }

// fail reports an error, unless its cause is that the process has gone.
func (t *tracer) fail(reason string, err error) {
	t.probe.env.Do(func() {
		if t.process.IsCurrent() && t.process.IsAlive() {
			t.probe.fail(t, reason, err)
		}
	})
}

// collect needs the event lock.
func (t *tracer) collect(r *probe.Report) {
	if t.state != nil {
		t.state.collect(r)
		return
	}
	p := t.probe
	if !t.explained && !t.session.IsPlacing() && r.EndOf(t.process).Sub(t.process.Started()) > loadingTime {
		t.explained = true
		p.failures["no_allocator"]++
		p.notices.About("no_allocator", t.process).Info("No heap profile for a process", zap.Error(errNoAllocator))
	}
}
