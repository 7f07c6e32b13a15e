package profiler

import "time"

// idleDrain is how long events that are not urgent may wait.
const idleDrain = time.Second

// loop is the goroutine that reads events when nobody else does.
type loop struct {
	// stopped is closed when it has ended.
	stopped chan struct{}
}

func newLoop() loop { return loop{stopped: make(chan struct{})} }

func (p *Profiler) run() {
	defer close(p.stopped)
	p.kernel.Ring.Serve(idleDrain, func() { p.do(func() {}) })
}

// shutProbes detaches and closes the probes. The event loop is not running.
func (p *Profiler) shutProbes() {
	p.events.Lock()
	open := p.probes
	p.probes, p.routes = nil, nil
	p.events.Unlock()
	open.close()
}
