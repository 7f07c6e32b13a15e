package attach

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// The kernel gets attachPatience to attach, and sitePatience more for each probe.
const attachPatience, sitePatience = 5 * time.Second, 100 * time.Millisecond

// ErrInterrupted means that the process may have no probes now. It is no failure.
var ErrInterrupted = errors.New("the probes are being taken off")

// attachment is probes on one file of one process. It is under Engine.mu.
type attachment struct {
	session *Session
	object  *process.Object
	// base is the address of the file's first byte, as its code is mapped.
	base uint64
	// sites has all that may have a breakpoint.
	sites []uprobe.Site
	links []link.Link
	// pending counts the calls to attach and to detach that are under way.
	pending int
	removed bool
	// gone is closed when it has been removed, and none of its programs is running.
	gone chan struct{}
}

// mayAttach reports whether the session may have probes now. It needs Engine.mu.
func (s *Session) mayAttach() bool {
	return !s.ended && s.interruption == notInterrupted && s.engine.suspensions == 0 && s.meter != nil && !s.meter.ended
}

// attach puts all of the stages on a file, or none. Only the session's worker calls it.
func (s *Session) attach(f *file, stages []Stage) error {
	e := s.engine
	release := e.attaching.acquire(s.ending)
	if release == nil {
		return ErrInterrupted
	}
	a := &attachment{session: s, object: f.object, base: f.base, pending: 1, gone: make(chan struct{})}
	for _, stage := range stages {
		a.sites = append(a.sites, stage.Sites...)
	}
	if !a.register() {
		release()
		return ErrInterrupted
	}
	target := s.target
	work, err := inKernel(len(a.sites), release, func() error { return a.attachStages(target, stages) })
	e.locked(func() {
		s.work += work
		if a.removed {
			err = ErrInterrupted
		} else if err != nil {
			a.remove()
		}
		a.endCall()
	})
	return err
}

// inKernel runs a call that attaches so many probes, and then release. It returns the CPU
// time that the call took. A call that waits for a filesystem that hangs cannot be
// interrupted, so it is left behind.
func inKernel(sites int, release func(), call func() error) (time.Duration, error) {
	var work time.Duration
	done := make(chan error, 1)
	go func() {
		var err error
		work = cputime.Of(func() { err = call() })
		release()
		done <- err
	}()
	patience := attachPatience + time.Duration(sites)*sitePatience
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case err := <-done:
		return work, err
	case <-timer.C:
		return 0, fmt.Errorf("the kernel has not attached uprobes within %v: the file's filesystem may hang", patience)
	}
}

// register makes the attachment known before it has a link, unless it is not allowed.
func (a *attachment) register() (ok bool) {
	s := a.session
	s.engine.locked(func() {
		if ok = s.mayAttach() && (s.window == nil || !s.window.removed); !ok {
			return
		}
		if s.attachments == nil {
			s.attachments = map[*attachment]bool{}
		}
		s.attachments[a] = true
		s.meter.addAttachment(a)
	})
	return ok
}

// attachStages hands over each stage's links at once, so that they can be removed whatever
// becomes of the next.
func (a *attachment) attachStages(t uprobe.Target, stages []Stage) error {
	s := a.session
	for _, stage := range stages {
		links, err := s.placer.attacher.Attach(t, a.object, stage.Program, stage.Sites)
		s.engine.locked(func() {
			if a.removed {
				err = ErrInterrupted
			} else if err == nil {
				a.links = append(a.links, links...)
			}
		})
		if err != nil {
			// They may hold descriptors past the limit, so they go before the next worker has a turn.
			s.placer.attacher.Detach(links)
			return err
		}
	}
	return nil
}

// remove begins to take the probes off. It needs Engine.mu.
func (a *attachment) remove() {
	if a.removed {
		return
	}
	s, links := a.session, a.links
	a.removed, a.links = true, nil
	a.pending++
	s.engine.running.Go(func() {
		work := s.placer.attacher.Detach(links)
		s.engine.locked(func() {
			s.work += work
			a.endCall()
		})
	})
}

// endCall notes that a call to attach or detach has returned. After the last one, a removed
// attachment is gone. It needs Engine.mu.
func (a *attachment) endCall() {
	if a.pending--; a.pending == 0 && a.removed {
		delete(a.session.attachments, a)
		a.session.meter.dropAttachment(a)
		close(a.gone)
	}
}

// removeAll begins to take all probes off. It needs Engine.mu.
func (s *Session) removeAll() {
	if s.window != nil {
		s.window.cutShort()
		s.window.removed = true
	}
	for a := range s.attachments {
		a.remove()
	}
}

// awaitRemoval waits for the probes after removeAll. It is called without Engine.mu.
func (s *Session) awaitRemoval() {
	var leaving []*attachment
	s.engine.locked(func() { leaving = slices.Collect(maps.Keys(s.attachments)) })
	for _, a := range leaving {
		<-a.gone
	}
}
