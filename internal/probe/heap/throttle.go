package heap

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// A process returns to full tracing after it has been calm for minCalm. That
	// doubles with each relapse, because every change of mode forgets the live blocks.
	minCalm       = 2 * time.Second
	maxCalm       = 10 * time.Minute
	relapseWithin = time.Minute
	// Where calm cannot be seen, full tracing is tried after this many times as long.
	blindFactor = 15
	// guardEvery is the longest that a process can be over its budget unnoticed.
	guardEvery = 500 * time.Millisecond
)

var errNoWindows = errors.New("tracing it costs more than heap.max_overhead_percent, and windows need Linux 6.6 " +
	"with uprobe_multi fixed; run it with LD_PRELOAD=libebpfprof.so, or raise the limit")

// throttle is a session's state as to its budget. It is the goroutine's own.
type throttle struct {
	account account
	// backedOff is set while there is no full tracing. sampler is then set too, if
	// windows are possible.
	backedOff bool
	sampler   *sampler
	fullSince kernel.Time
	calm      time.Duration
	// due fires when a backed-off session has something to do.
	due <-chan time.Time
}

// guard keeps the budget when the kernel's alarms do not get through, because the
// ring is full or its reader is stuck on a target's file.
func (p *Probe) guard() {
	ticker := time.NewTicker(guardEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			p.programs.table.raiseAlarms()
		case <-p.closing:
			return
		}
	}
}

func (s *session) usage() usage {
	return usage{kernel.Now(), process.CPUTime(s.target.PID), time.Duration(atomic.LoadUint64(&s.slot.SpentNs))}
}

// allow has the kernel raise the alarm when the probes have cost that much more.
func (s *session) allow(now usage, cost time.Duration) {
	atomic.StoreUint64(&s.slot.AllowanceNs, uint64(now.spent+cost))
}

// openAccount starts the budget of a new slot for full tracing.
func (s *session) openAccount() {
	if s.probe.config.MaxOverhead > 0 {
		s.account = account{last: s.usage(), credit: burst}
		s.fullSince = s.account.last.at
		s.allow(s.account.last, burst)
		s.probe.programs.table.watch(s.slot, s.alarm)
	}
}

// onAlarm extends the credit, or backs off.
func (s *session) onAlarm() {
	if s.backedOff || s.slot == nil {
		return
	}
	now := s.usage()
	if s.account.settle(now, s.probe.config.MaxOverhead) {
		s.allow(now, s.account.credit)
		return
	}
	if s.calm = min(2*s.calm, maxCalm); s.calm == 0 || now.at.Sub(s.fullSince) > relapseWithin {
		s.calm = minCalm
	}
	used := [2]uint64{atomic.LoadUint64(&s.slot.UsedFiles), atomic.LoadUint64(&s.slot.UsedFunctions)}
	s.reset()
	s.backedOff = true

	var err error
	if !s.probe.programs.attacher.UsesMulti(s.target) {
		err = errNoWindows
	} else if s.slot, err = s.probe.programs.table.claim(s.process.ID); err == nil {
		s.slot.Mode, s.slot.UsedFiles, s.slot.UsedFunctions = bpf.HeapHeapModeMODE_WINDOW_FREES, used[0], used[1]
		s.sampler = newSampler(s, min(now.spent, 2*burst))
		s.due = time.After(maxWindow)
		return
	}
	s.fail("over_budget", err)
	s.due = time.After(blindFactor * s.calm)
}

// onDue takes the next step of a backed-off session.
func (s *session) onDue() {
	if s.sampler != nil && !s.sampler.isCalm() {
		s.due = time.After(s.sampler.step())
		return
	}
	s.resume()
}

// resume starts full tracing afresh.
func (s *session) resume() {
	s.reset()
	s.backedOff, s.sampler, s.due = false, nil, nil
	for file := range s.plans {
		s.attach(file)
	}
}

// reset detaches, and forgets the live blocks.
func (s *session) reset() {
	if s.slot == nil {
		return
	}
	var detached sync.WaitGroup
	atomic.StoreUint64(&s.slot.Enabled, 0)
	detached.Go(s.detach)
	var blocks []uint64
	forget := func() {
		if s.isWanted() && s.books != nil {
			blocks = append(blocks, s.books.detach()...)
			s.books.restart()
		}
	}
	s.probe.env.Do(forget)
	detached.Wait()
	// Programs that were already running may have sent more.
	s.probe.env.Do(forget)
	s.probe.programs.table.release(s.slot, blocks)
	s.slot = nil
}

// pause waits, unless the session ends first. It reports whether it goes on.
func (s *session) pause(d time.Duration, cutShort <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-cutShort:
	case <-s.ended:
		return false
	case <-s.probe.closing:
		return false
	}
	return true
}
