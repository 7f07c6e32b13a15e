package engine

import (
	"cmp"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/attach"
)

const (
	// idleDrain is how long events that are not urgent may wait.
	idleDrain = time.Second
	// loopRest is how long forks, exits and mappings may wait while there are very many.
	loopRest = 50 * time.Millisecond
	// defaultStallPatience is for how long uprobes stay on while no event is read.
	defaultStallPatience = 5 * time.Second
)

// loop is the goroutine that reads events when nobody else does.
type loop struct {
	// stopped is closed when it has ended.
	stopped chan struct{}
	// uprobes has to hear from it within stallPatience.
	uprobes             *attach.Engine
	stallPatience, rest time.Duration
}

func newLoop() loop { return loop{stopped: make(chan struct{})} }

// startUprobes makes the engine that all probes share.
func (p *Profiler) startUprobes(c *Config, limits Limits) *attach.Engine {
	o := attach.Options{Kernel: p.kernel, Log: p.log, Do: p.do, ProbedProcesses: limits.ProbedProcesses}
	if c.Heap != nil {
		o.MaxOverhead, o.Unlimited = c.Heap.MaxOverhead, c.Heap.MaxOverhead == 0
	}
	// Where every call is to be counted, a new process must not wait for its probes.
	if !o.Unlimited && c.CUDA == nil && c.Calls == nil {
		p.rest = loopRest
	}
	p.uprobes, p.stallPatience = attach.New(o), cmp.Or(c.StallPatience, defaultStallPatience)
	return p.uprobes
}

func (p *Profiler) run() {
	defer close(p.stopped)
	p.kernel.Ring.Serve(idleDrain, p.rest, func() {
		p.do(func() {})
		p.uprobes.Heartbeat(p.stallPatience)
	})
}

// shutProbes detaches and closes the probes. The event loop is not running.
func (p *Profiler) shutProbes() {
	p.events.Lock()
	open := p.probes
	p.probes, p.routes = nil, nil
	p.events.Unlock()
	open.close()
	if p.uprobes != nil {
		p.uprobes.Close()
	}
}
