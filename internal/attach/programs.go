package attach

import (
	"os"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// noticeRest is how long news of children may wait while there is a great deal of it.
const noticeRest = 40 * time.Millisecond

// programs is the loaded object of bpf/attach.c.
type programs struct {
	objects bpf.AttachObjects
	links   kernel.Links
	meters  *kernel.Array[bpf.AttachMeter]
	states  *kernel.Array[bpf.AttachNoticeState]
	// state is the one item of states.
	state   *bpf.AttachNoticeState
	notices *kernel.Ring
	cleaner *uprobe.Cleaner

	// These are under Engine.mu. bySlot has nil for the free slots.
	bySlot     []*meter
	free       []uint32
	lastSerial uint64
}

// start loads the programs, and begins to read their notices.
func (e *Engine) start() (*programs, error) {
	p := &programs{}
	if err := p.load(e.options.Kernel); err != nil {
		p.close()
		return nil, err
	}
	e.locked(func() { e.programs = p })
	e.running.Go(func() {
		p.notices.Serve(noticeRest, func() time.Duration {
			e.readNotices()
			return time.Hour
		})
	})
	atomic.StoreUint32(&p.state.Guarding, 1)
	return p, nil
}

func (p *programs) load(k *kernel.Kernel) error {
	spec, err := bpf.LoadAttach()
	if err != nil {
		return err
	}
	k.AllocateOnDemand(spec.Maps[bpf.AttachMapTies])
	o := &p.objects
	if err := k.Load(spec, map[string]any{bpf.AttachVarCollectorPid: uint32(os.Getpid())}, o); err != nil {
		return err
	}
	if p.meters, err = kernel.MapArray[bpf.AttachMeter](o.Meters); err != nil {
		return err
	}
	if p.states, err = kernel.MapArray[bpf.AttachNoticeState](o.NoticeStates); err != nil {
		return err
	}
	p.state, p.bySlot = &p.states.Items[0], []*meter{nil}
	if p.notices, err = kernel.OpenRing(o.Notices, &p.state.Reader); err != nil {
		return err
	}
	if p.cleaner, err = uprobe.NewCleaner(k.Features); err != nil {
		return err
	}
	return p.links.AttachTracing(o.OnChildExit, o.OnChildExec, o.OnChildStart, o.OnSignalSent, o.OnSignalDelivered)
}

// Load loads the engine's programs now rather than for the first process. It returns the maps
// of bpf/meters.h, for an object whose programs charge their traps.
func (e *Engine) Load() (map[string]*ebpf.Map, error) {
	p, err := e.load()
	if err != nil {
		return nil, err
	}
	o := &p.objects
	return map[string]*ebpf.Map{bpf.AttachMapMeters: o.Meters, bpf.AttachMapNotices: o.Notices, bpf.AttachMapNoticeStates: o.NoticeStates}, nil
}

// stopReading also ends the guard, which nobody would answer any more.
func (p *programs) stopReading() {
	atomic.StoreUint32(&p.state.Guarding, 0)
	p.notices.Stop()
}

func (p *programs) close() {
	p.links.Close()
	if p.notices != nil {
		p.notices.Close()
	}
	p.cleaner.Close()
	p.meters.Close()
	p.states.Close()
	_ = p.objects.Close()
}
