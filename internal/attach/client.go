package attach

import (
	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Client says where probes go, and hears what became of them.
type Client interface {
	// Plan returns the probes of a file, if any. It is called once for each file and
	// request, the first of which is empty, without the event lock and several at once. It is
	// called again if a read of the file timed out meanwhile.
	Plan(o *process.Object, request string) (Plan, error)
	// Placed is called under the event lock when a file's probes are in place in a process,
	// or with the reason why none of them is. It is called again after an interruption.
	Placed(p *process.Process, o *process.Object, err error)
	// Interrupted is called under the event lock when a process's probes are coming off, and
	// again when they are gone. Calls go unseen from before the first until the next Placed.
	Interrupted(p *process.Process, why Interruption)
}

// Interruption says why probes came off a process that is still selected.
type Interruption int

// The last two happen only to a placer with a Tracer.
const (
	notInterrupted Interruption = iota
	// ThreadExited means that the thread through which the probes were attached has exited.
	ThreadExited
	// Suspended means that the collector is stopped, or is not reading events.
	Suspended
	// OverBudget means that full tracing costs too much. Windows follow, or a time without probes.
	OverBudget
	// Calm means that windows end, because full tracing has become cheap enough again.
	Calm
)

// Stage is probes that are attached together, after those of the stages before.
type Stage struct {
	Program uprobe.Program
	Sites   []uprobe.Site
}

// Plan is the probes of a file. The zero value is none.
type Plan struct {
	// Stages leaves the upper half of each cookie 0, for is_for_this_process in bpf/uprobe.h.
	Stages []Stage
	// Request, unless it is empty, is put to every file of the processes that get these
	// probes. It is how a function is followed into another file.
	Request string
	// Detail takes the place of Stages for a placer with a Tracer, which is given it.
	Detail any
}

func (p *Plan) isEmpty() bool { return len(p.Stages) == 0 && p.Request == "" && p.Detail == nil }

// Tracer is a client's part in one process whose probes are held to a budget. Its programs
// charge their traps to Session.Meter. Its methods are called by the session's worker,
// without any lock, unless they say otherwise.
type Tracer interface {
	// Add takes in a file that has probes. If it fails, the file gets none.
	Add(o *process.Object, detail any) error
	// Stages returns the probes that trace an added file in full, with their cookies.
	Stages(o *process.Object) ([]Stage, error)
	// Pause must make the probes record nothing more, because they are about to come off.
	// It is called from any goroutine, and must neither wait nor use the session.
	Pause()
	// Reset follows an interruption, once the probes are gone.
	Reset()
	// StartSampling follows the Reset of OverBudget. It returns false if windows are not possible.
	StartSampling() bool
	// Sample runs one window, with Session.OpenWindow. The engine fills in the window's Work.
	Sample() budget.Window
	// Close is the last call, once the probes are gone.
	Close()
}
