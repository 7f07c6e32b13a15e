package attach

import (
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// readNotices acts on what the kernel has reported, and on what children have used since.
func (e *Engine) readNotices() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return
	}
	p, charged := e.programs, map[*meter]bool{}
	p.notices.Drain(func(r kernel.Record) { e.handle(kernel.As[bpf.AttachNotice](r), charged) })
	if atomic.SwapUint32(&p.state.Lost, 0) != 0 {
		// Any process may have a child that has not been heard of.
		for _, m := range e.meters {
			charged[m], e.children.unheardOf[m] = true, true
		}
	}
	e.watchChildren(charged)
	for m := range charged {
		for _, s := range m.sessions {
			s.enforce()
		}
	}
}

// handle adds the meters whose cost has grown to charged.
func (e *Engine) handle(n *bpf.AttachNotice, charged map[*meter]bool) {
	if n.Kind == bpf.AttachNoticeKindNOTICE_STOPPING {
		e.beginStop()
		return
	}
	// A child with a meter of its own ends as that one's owner.
	if n.Kind == bpf.AttachNoticeKindNOTICE_CHILD_ENDED || n.Kind == bpf.AttachNoticeKindNOTICE_OWNER_ENDED {
		e.children.end(n.Pid, time.Duration(n.CpuNs), charged)
	}
	switch m := e.programs.meterOf(n); {
	case m == nil:
	case n.Kind == bpf.AttachNoticeKindNOTICE_ALLOWANCE_USED:
		charged[m] = true
	case n.Kind == bpf.AttachNoticeKindNOTICE_INHERITED:
		e.addChild(m, n, charged)
	case n.Kind == bpf.AttachNoticeKindNOTICE_OWNER_ENDED:
		// Probes outlive an exec, and would slow the new program until the event loop hears of it.
		m.ended, m.cpu = true, max(m.cpu, time.Duration(n.CpuNs))
		for _, s := range m.sessions {
			s.removeAll()
		}
	}
}
