// Package attach is the one engine that puts uprobes on processes and takes them off.
//
// A probe makes a Placer, and tells it through a Client where probes go in each file. The
// placer keeps a Session for each process, which attaches in the background as the process
// maps files. The engine sees to it that probes do no harm:
//
//   - It holds a placer with a Tracer to each process's budget (enforce.go, window.go).
//   - It charges for the breakpoints that children inherit, and removes them (children.go).
//   - It takes all probes off while the collector is stopped or stalled (suspend.go).
//
// None of that needs the event lock, or any file of a target.
//
// There are two locks. The event lock, taken by Options.Do, guards processes and clients.
// Engine.mu guards what is attached and what it has cost. It is taken after the event lock,
// and is never held while anything waits.
package attach

import (
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// Options configures an Engine.
type Options struct {
	Kernel *kernel.Kernel
	Log    *zap.Logger
	// Do takes the event lock, handles the events so far, and calls f.
	Do func(f func())
	// MaxOverhead is the share of a process's CPU time that the probes of a Tracer may cost.
	MaxOverhead float64
	// Unlimited turns every budget off, those of the collector's own work too.
	Unlimited bool
	// ProbedProcesses is how many processes may have probes on one file.
	ProbedProcesses int
}

// Engine is safe for concurrent use.
type Engine struct {
	options  Options
	attacher *uprobe.Attacher
	// load loads the engine's own programs, the first time that it is called.
	load                func() (*programs, error)
	planning, attaching *workers
	// closing is closed by Close, which then waits for running.
	closing chan struct{}
	running sync.WaitGroup

	mu sync.Mutex
	// programs is nil until they have been loaded.
	programs *programs
	host     *budget.Host
	meters   map[bpf.SharedProcessId]*meter
	// sessions has those that have begun their work.
	sessions map[*Session]bool
	// suspensions counts the reasons for which no probe may be on.
	suspensions int
	// stopping and stalled are those reasons. The watchdog expects a heartbeat by beatBy.
	stopping, stalled bool
	watchdog          *time.Timer
	beatBy            time.Time
	children          children
	closed            bool
}

// New returns an engine that has loaded and attached nothing yet.
func New(o Options) *Engine {
	e := &Engine{
		options:   o,
		attacher:  uprobe.NewAttacher(o.Kernel.Features, o.ProbedProcesses),
		planning:  newWorkers(),
		attaching: newWorkers(),
		closing:   make(chan struct{}),
		host:      budget.NewHost(o.MaxOverhead, time.Now, rand.New(rand.NewPCG(rand.Uint64(), 0))),
		meters:    map[bpf.SharedProcessId]*meter{},
		sessions:  map[*Session]bool{},
	}
	e.children = children{byPID: map[uint32]*child{}, unheardOf: map[*meter]bool{}, timer: time.AfterFunc(time.Hour, e.readNotices)}
	e.children.timer.Stop()
	e.load = sync.OnceValues(e.start)
	return e
}

// Attacher is for what places no probes on targets, such as measuring what one costs.
func (e *Engine) Attacher() *uprobe.Attacher { return e.attacher }

// locked calls f with e.mu held.
func (e *Engine) locked(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}

// Close releases the engine's programs. Every Placer has been closed.
func (e *Engine) Close() {
	var loaded *programs
	e.locked(func() {
		e.closed, loaded = true, e.programs
		e.children.timer.Stop()
		if e.watchdog != nil {
			e.watchdog.Stop()
		}
	})
	close(e.closing)
	if loaded != nil {
		loaded.stopReading()
	}
	e.running.Wait()
	if loaded != nil {
		loaded.close()
	}
}
