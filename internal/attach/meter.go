package attach

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// meter adds up what uprobes cost one process and its children. The sessions of the
// process share it. It is under Engine.mu.
type meter struct {
	// shared is the part that the kernel sees too.
	shared   *bpf.AttachMeter
	slot     uint32
	id       bpf.SharedProcessId
	sessions []*Session
	// attachments has those of all its sessions that are not gone yet, and everAttached counts them all.
	attachments    map[*attachment]bool
	everAttached   int
	hasBreakpoints bool
	// cpu is the process's own CPU time when it was last read.
	cpu time.Duration
	// inherited is what has been charged for children.
	inherited time.Duration
	// Children that were born before cleanIfBornBefore had lost their breakpoints by cleanedAt.
	cleanIfBornBefore, cleanedAt kernel.Time
	// checking is set while checkCleaning reads a process's memory to see whether they are gone.
	checking bool
	// ended is set once the pid may mean another process or program.
	ended bool
}

// joinMeter gives a session the meter of its process, which it makes if need be.
func (e *Engine) joinMeter(s *Session) error {
	id, p := s.process.ID, e.programs
	m := e.meters[id]
	if m == nil {
		slot, err := p.claimSlot()
		if err != nil {
			return err
		}
		p.lastSerial++
		m = &meter{shared: &p.meters.Items[slot], slot: slot, id: id, attachments: map[*attachment]bool{}}
		*m.shared = bpf.AttachMeter{Serial: p.lastSerial}
		// This entry makes BPF report the process's forks. Without it, children would run with
		// breakpoints that nobody knows of.
		if err := p.objects.Ties.Put(&id, &bpf.AttachTie{Serial: p.lastSerial, Meter: slot}); err != nil {
			p.free = append(p.free, slot)
			return fmt.Errorf("add to the table of %d processes with uprobes and their children: %w", p.objects.Ties.MaxEntries(), err)
		}
		e.meters[id], p.bySlot[slot] = m, m
	}
	m.sessions = append(m.sessions, s)
	s.meter, s.joinedAt = m, m.read()
	s.joinedAt.CPU = s.joinedAt.Children
	return nil
}

func (p *programs) claimSlot() (uint32, error) {
	if n := len(p.free); n > 0 {
		slot := p.free[n-1]
		p.free = p.free[:n-1]
		return slot, nil
	}
	if len(p.bySlot) == len(p.meters.Items) {
		return 0, fmt.Errorf("%d processes have uprobes, which is the limit", len(p.bySlot)-1)
	}
	p.bySlot = append(p.bySlot, nil)
	return uint32(len(p.bySlot) - 1), nil
}

// leaveMeter undoes joinMeter, once the session's probes are gone.
func (e *Engine) leaveMeter(s *Session) {
	m, p := s.meter, e.programs
	s.meter = nil
	m.sessions = slices.DeleteFunc(m.sessions, func(other *Session) bool { return other == s })
	if len(m.sessions) > 0 {
		return
	}
	atomic.StoreUint64(&m.shared.Serial, 0)
	_ = p.objects.Ties.Delete(&m.id) // The kernel has, if the process has ended.
	delete(e.meters, m.id)
	p.bySlot[m.slot], p.free = nil, append(p.free, m.slot)
}

// meterOf returns the meter that a notice is about, or nil if that is gone.
func (p *programs) meterOf(n *bpf.AttachNotice) *meter {
	if m := p.bySlot[n.Meter]; m != nil && m.shared.Serial == n.Serial {
		return m
	}
	return nil
}

// read returns the totals so far.
func (m *meter) read() budget.Usage {
	if !m.ended {
		m.cpu = max(m.cpu, process.CPUTime(int(m.id.Pid)))
	}
	children := time.Duration(atomic.LoadUint64(&m.shared.ChildrenNs))
	return budget.Usage{
		CPU:       m.cpu + children,
		Children:  children,
		Traps:     time.Duration(atomic.LoadUint64(&m.shared.SpentNs)),
		Inherited: m.inherited,
		Forks:     int64(atomic.LoadUint64(&m.shared.Forks)),
	}
}

// addAttachment must come before any of its breakpoints is placed.
func (m *meter) addAttachment(a *attachment) {
	m.attachments[a], m.hasBreakpoints = true, true
	m.everAttached++
	m.publish()
}

// dropAttachment comes after its breakpoints are gone.
func (m *meter) dropAttachment(a *attachment) {
	if delete(m.attachments, a); len(m.attachments) == 0 && m.hasBreakpoints {
		m.markEmpty(kernel.Now())
	}
}

// isLeaving reports whether all of the process's probes are being removed.
func (m *meter) isLeaving() bool {
	for a := range m.attachments {
		if !a.removed {
			return false
		}
	}
	return true
}

// markEmpty notes when the process had no breakpoint left. The kernel takes them out of
// every process, so its children are clean too.
func (m *meter) markEmpty(at kernel.Time) {
	m.hasBreakpoints = false
	m.markCleaned(kernel.Now(), at)
}

// markCleaned notes that the children from before one time had no breakpoints at another.
func (m *meter) markCleaned(bornBefore, at kernel.Time) {
	if bornBefore > m.cleanIfBornBefore {
		m.cleanIfBornBefore, m.cleanedAt = bornBefore, at
	}
	m.publish()
}

// publish tells the kernel which children to report.
func (m *meter) publish() {
	// A meter without sessions has given up its slot, which may be another's by now.
	if len(m.sessions) == 0 {
		return
	}
	var hasBreakpoints uint64
	if m.hasBreakpoints {
		hasBreakpoints = 1
	}
	atomic.StoreUint64(&m.shared.HasBreakpoints, hasBreakpoints)
	atomic.StoreUint64(&m.shared.CleanedAt, uint64(m.cleanIfBornBefore))
}
