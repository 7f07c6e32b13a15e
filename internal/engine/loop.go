package engine

import (
	"cmp"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
)

const (
	// idleDrain is how long events that are not urgent may wait.
	idleDrain = time.Second
	// loadingDrain is the same while a new program loads its libraries, one of which may be a runtime. Its samples have no frames of that until it is seen.
	loadingDrain = 20 * time.Millisecond
	// loopRest is how long forks, exits and mappings may wait while there are very many.
	loopRest = 50 * time.Millisecond
	// defaultStallPatience is for how long uprobes stay on while no event is read.
	defaultStallPatience = 5 * time.Second
)

// loop is the goroutine that reads events when nobody else does.
type loop struct {
	// stopped is closed when it has ended.
	stopped chan struct{}
	// stallPatience is as in Options. rest is loopRest, or 0.
	stallPatience, rest time.Duration
}

func newLoop(c *config.Config, o *Options) loop {
	l := loop{stopped: make(chan struct{}), stallPatience: cmp.Or(o.StallPatience, defaultStallPatience)}
	// Where every call is to be counted, a new process must not wait for its probes.
	if !hasNoBudget(c) && !c.CUDA.Enabled && !c.Calls.Enabled() {
		l.rest = loopRest
	}
	return l
}

func (l *loop) run(e *Engine) {
	defer close(l.stopped)
	e.env.Kernel.Ring.Serve(l.rest, func() time.Duration {
		limit := idleDrain
		e.do(func(s *eventState) {
			if s.tracker.IsLoading() {
				limit = loadingDrain
			}
		})
		e.env.Uprobes.Heartbeat(l.stallPatience)
		return limit
	})
}

func (l *loop) stop(e *Engine) {
	e.env.Kernel.Ring.Stop()
	<-l.stopped
}
