package attach

import (
	"sync"
	"time"
)

const (
	// activeWorkers run at once. One that takes longer than slowAfter is probably waiting
	// for a target's filesystem, and lets another begin, up to maxWorkers in all.
	activeWorkers, maxWorkers = 4, 24
	slowAfter                 = 500 * time.Millisecond
)

// workers bounds how many goroutines do one kind of blocking work. It is safe for concurrent use.
type workers struct{ active, all chan struct{} }

func newWorkers() *workers {
	return &workers{active: make(chan struct{}, activeWorkers), all: make(chan struct{}, maxWorkers)}
}

// acquire waits for a turn, which release ends. It returns nil if cancel is closed first.
func (w *workers) acquire(cancel <-chan struct{}) (release func()) {
	select {
	case w.all <- struct{}{}:
	case <-cancel:
		return nil
	}
	w.active <- struct{}{}
	stepAside := sync.OnceFunc(func() { <-w.active })
	timer := time.AfterFunc(slowAfter, stepAside)
	return func() {
		timer.Stop()
		stepAside()
		<-w.all
	}
}
