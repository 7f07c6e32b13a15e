package attach

import (
	"os"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
)

const (
	// stopPatience is how long a stop is put off for probes that are still coming off.
	stopPatience = time.Minute
	// A collector that is still running so many times after it has sent itself the signal
	// to stop is one that the kernel does not stop, such as process 1 of a container.
	stopChecks, stopCheckEvery = 500, 10 * time.Millisecond
)

// suspend takes every probe off until resume. It returns a channel for each attachment, which
// is closed when that is gone. It needs Engine.mu.
func (e *Engine) suspend() (gone []chan struct{}) {
	e.suspensions++
	for s := range e.sessions {
		for a := range s.attachments {
			gone = append(gone, a.gone)
		}
		// Windows never see every free anyway, so their estimates outlast a suspension.
		if s.account != nil && s.account.State() != budget.Tracing {
			s.removeAll()
		} else if len(s.attachments) > 0 && !s.ended && !s.meter.ended {
			s.interrupt(Suspended)
		}
	}
	return gone
}

// resume needs Engine.mu.
func (e *Engine) resume() {
	if e.suspensions--; e.suspensions == 0 {
		for s := range e.sessions {
			s.wake()
		}
	}
}

// Heartbeat says that events are being read. If the next does not come within patience,
// all probes come off until it does.
func (e *Engine) Heartbeat(patience time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stalled {
		e.stalled = false
		e.resume()
	}
	e.beatBy = time.Now().Add(patience)
	if e.watchdog == nil {
		e.watchdog = time.AfterFunc(patience, func() { e.onStall(patience) })
	} else {
		e.watchdog.Reset(patience)
	}
}

func (e *Engine) onStall(patience time.Duration) {
	var hadProbes bool
	e.locked(func() {
		if !e.closed && !e.stalled && !time.Now().Before(e.beatBy) {
			e.stalled, hadProbes = true, len(e.suspend()) > 0
		}
	})
	if hadProbes {
		e.options.Log.Warn("Events have not been read for a while, so uprobes are taken off until they are. "+
			"The collector may be frozen, or short of CPU time", zap.Duration("after", patience))
	}
}

// beginStop answers a stop that bpf/stop_guard.h has put off. It needs Engine.mu.
func (e *Engine) beginStop() {
	if e.stopping {
		return
	}
	e.stopping = true
	gone := e.suspend()
	e.running.Go(func() {
		awaitAll(gone, stopPatience)
		e.obeyStop()
		e.locked(func() {
			e.stopping = false
			if !e.closed {
				atomic.StoreUint32(&e.programs.state.Guarding, 1)
				e.resume()
			}
		})
		if len(gone) > 0 {
			e.options.Log.Info("The collector was stopped, so its uprobes were taken off. Calls meanwhile are not counted, " +
				"and the blocks that were live are forgotten")
		}
	})
}

func awaitAll(channels []chan struct{}, patience time.Duration) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for _, c := range channels {
		select {
		case <-c:
		case <-timer.C:
			return
		}
	}
}

// obeyStop stops this process with the signal that it was sent, and returns when it has been continued.
func (e *Engine) obeyStop() {
	state := e.programs.state
	atomic.StoreUint32(&state.Guarding, 0)
	if signal := atomic.LoadUint32(&state.StopSignal); signal != 0 {
		// A signal to this very thread takes effect before the call returns.
		runtime.LockOSThread()
		atomic.StoreUint32(&state.Obeying, 1)
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), syscall.Signal(signal))
		atomic.StoreUint32(&state.Obeying, 0)
		runtime.UnlockOSThread()
	}
	// Another receiver in this process may have put the stop off again.
	for checks := 0; checks < stopChecks && atomic.LoadUint32(&state.StopSignal) != 0; checks++ {
		select {
		case <-time.After(stopCheckEvery):
		case <-e.closing:
			return
		}
	}
}
