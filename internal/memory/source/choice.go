// Package source gives each process the cheapest source that tells the truth
// about its heap.
package source

import (
	"iter"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/usdt"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// grace is how long a process that no rule names must have lived to be looked
	// at. Most of a host's processes end sooner.
	grace = time.Second
	// maxPeeked bounds the record of files that have been looked at.
	maxPeeked = 1 << 14
	// patience is how long one filesystem may hold up a survey.
	patience = time.Second
)

// Chooser implements probe.Probe, though it has no figures. It must hear of
// processes before the probes that ask it.
type Chooser struct {
	probe.Passive
	env    probe.Env
	wanted probe.HeapSource
	// announce calls Update on every probe.
	announce func(*process.Process)

	choices map[*process.Process]*choice
	// waiting has the processes that no rule names, and that are yet to be looked at.
	waiting map[*process.Process]bool
	// waiter is what open files are read through, and offers says what they offer.
	waiter   *slowio.Waiter
	offers   map[*process.Object]offer
	failures map[string]int64
	notices  probe.Notices

	// surveying is held throughout a survey, and is taken before the event lock. It guards
	// peeked, which says which files offer anything.
	surveying sync.Mutex
	peeked    map[elffile.ID]bool

	wake, closing chan struct{}
	running       sync.WaitGroup
}

type choice struct {
	source, logged probe.HeapSource
	refused        bool
	// incomplete is set while some of the files are yet to be read.
	incomplete bool
}

// offer is which sources a file makes possible.
type offer struct {
	isGo, hasProbes bool
	// refusal says why the probes that the file declares cannot be used.
	refusal error
}

// Start returns a Chooser that picks only the wanted source, unless that is
// probe.HeapAuto. It calls announce for choices that it makes outside Update.
func Start(env probe.Env, wanted probe.HeapSource, announce func(*process.Process)) *Chooser {
	c := newChooser(env, wanted, announce)
	c.running.Go(c.run)
	return c
}

func newChooser(env probe.Env, wanted probe.HeapSource, announce func(*process.Process)) *Chooser {
	return &Chooser{
		env:      env,
		wanted:   wanted,
		announce: announce,
		choices:  map[*process.Process]*choice{},
		waiting:  map[*process.Process]bool{},
		peeked:   map[elffile.ID]bool{},
		waiter:   slowio.Hurried(),
		offers:   map[*process.Object]offer{},
		failures: map[string]int64{},
		notices:  probe.Notices{Log: env.Log},
		wake:     make(chan struct{}, 1),
		closing:  make(chan struct{}),
	}
}

// Source implements probe.Env.HeapSource.
func (c *Chooser) Source(p *process.Process) probe.HeapSource {
	if made := c.choices[p]; made != nil {
		return made.source
	}
	return probe.HeapNone
}

// Update implements process.Listener.
func (c *Chooser) Update(p *process.Process) {
	switch {
	case p.IsKernelThread() || p.PID() == os.Getpid():
	case c.wanted == probe.HeapUprobe:
		c.choices[p] = &choice{source: c.wanted, logged: c.wanted}
	case p.Included() && c.canInherit(p.CopyOf()):
		inherited := *c.choices[p.CopyOf()]
		inherited.logged = inherited.source
		c.choices[p] = &inherited
	case p.Included() || c.choices[p] != nil:
		c.choose(p)
	default:
		c.waiting[p] = true
		c.lookAgain()
	}
}

// canInherit reports whether the choice for a parent, which may be nil, holds for an included child.
func (c *Chooser) canInherit(parent *process.Process) bool {
	made := c.choices[parent]
	return made != nil && !made.incomplete && parent.Included()
}

func (c *Chooser) lookAgain() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Remove implements process.Listener.
func (c *Chooser) Remove(p *process.Process) { delete(c.waiting, p) }

// Forget implements probe.Probe.
func (c *Chooser) Forget(o *process.Object) { delete(c.offers, o) }

func (c *Chooser) examine(f *elffile.File, isProgram bool) (o offer) {
	o.isGo = c.wanted != probe.HeapUSDT && isProgram && f.GoVersion() != ""
	if c.wanted != probe.HeapGo {
		heap, err := usdt.FindHeap(f)
		o.hasProbes, o.refusal = heap != nil, err
	}
	return o
}

// choose only ever moves a process to a better source, as it maps more files.
func (c *Chooser) choose(p *process.Process) {
	made := c.choices[p]
	if made == nil {
		made = &choice{source: probe.HeapNone, logged: probe.HeapNone}
		c.choices[p] = made
	}
	made.incomplete = p.OpenFiles() != nil
	for object := range p.Objects() {
		o, known := c.offers[object]
		if !known {
			c.waiter.Clear()
			o = c.examine(object.ELF.Via(c.waiter), object.IsProgram())
			if err := c.waiter.Err(); err != nil {
				_ = p.Postpone(err)
				made.incomplete = true
				continue
			}
			c.offers[object] = o
		}
		switch {
		case o.isGo || made.source == probe.HeapGo:
			made.source = probe.HeapGo
		case o.hasProbes:
			made.source = probe.HeapUSDT
		case o.refusal != nil && !made.refused:
			made.refused = true
			c.failures["usdt_refused"]++
			c.notices.About("refused", p).Warn("Cannot use the USDT heap probes of a file", zap.String("file", object.Path), zap.Error(o.refusal))
		}
	}
	// A file that is yet to be read may offer something cheaper.
	if made.source == probe.HeapNone && c.wanted == probe.HeapAuto && p.Included() && !made.incomplete {
		made.source = probe.HeapUprobe
	}
}

// Explain returns the source that auto picks for a process that a rule selects, and the
// file that decided it. With HeapUprobe, that is one whose USDT probes were refused, if any.
func Explain(p *process.Process) (source probe.HeapSource, file string, refusal error) {
	c := newChooser(probe.Env{Log: zap.NewNop()}, probe.HeapAuto, nil)
	c.waiter = slowio.Patient(patience)
	c.choose(p)
	source = c.Source(p)
	for object, o := range c.offers {
		if o.isGo || o.hasProbes && source == probe.HeapUSDT || o.refusal != nil && source == probe.HeapUprobe {
			return source, object.Path, o.refusal
		}
	}
	return source, "", nil
}

func (c *Chooser) run() {
	for {
		select {
		case <-c.wake:
		case <-c.closing:
			return
		}
		select {
		case <-time.After(grace):
			c.survey(grace)
		case <-c.closing:
			return
		}
	}
}

// Settle implements probe.Probe.
func (c *Chooser) Settle() { c.survey(0) }

// survey looks at the waiting processes of at least the given age. It reads their
// files outside the event lock.
func (c *Chooser) survey(age time.Duration) {
	c.surveying.Lock()
	defer c.surveying.Unlock()
	var due []*process.Process
	c.env.Do(func() {
		now := kernel.Now()
		for p := range c.waiting {
			if now.Sub(p.Started()) >= age {
				due = append(due, p)
			} else {
				c.lookAgain()
			}
		}
	})
	w := slowio.Patient(patience)
	for _, p := range due {
		select {
		case <-c.closing:
			return
		default:
			c.peekAt(p, w)
		}
	}
}

func (c *Chooser) peekAt(p *process.Process, w *slowio.Waiter) {
	var files iter.Seq2[elffile.ID, *slowio.File]
	c.env.Do(func() {
		if c.waiting[p] {
			delete(c.waiting, p)
			files = p.Peek(w)
		}
	})
	w.Clear()
	if files == nil {
		return
	}
	offers := c.offersAnything(files, w)
	if !offers && w.Err() == nil {
		return
	}
	c.env.Do(func() {
		switch {
		case p.Ended != 0:
		case offers:
			c.choose(p)
			c.announce(p)
		default:
			c.waiting[p] = true
			c.lookAgain()
		}
	})
	c.env.Do(func() {}) // The choice may be waiting for the files.
}

func (c *Chooser) offersAnything(files iter.Seq2[elffile.ID, *slowio.File], w *slowio.Waiter) bool {
	for id, file := range files {
		offers, known := c.peeked[id]
		if !known {
			if f, err := elffile.FromReader(w.Reader(file), uint64(id.Size)); err == nil {
				o := c.examine(f, true)
				offers = o.isGo || o.hasProbes || o.refusal != nil
			}
			if w.Err() != nil {
				return false
			}
			if len(c.peeked) >= maxPeeked {
				clear(c.peeked)
			}
			c.peeked[id] = offers
		}
		if offers {
			return true
		}
	}
	return false
}

// Kinds implements probe.Probe.
func (*Chooser) Kinds() []bpf.SharedEventKind { return nil }

// Handle implements probe.Probe.
func (*Chooser) Handle(*process.Process, kernel.Sample) {}

// Collect logs the choices. By now a new process has mapped its libraries.
func (c *Chooser) Collect(r *probe.Report) error {
	for p, made := range c.choices {
		if made.source != made.logged {
			made.logged = made.source
			c.notices.About(string(made.source), p).Info("Chose a heap source", zap.String("source", string(made.source)))
		} else if made.source == probe.HeapNone && p.Included() && !made.incomplete {
			c.notices.About("lacking", p).Info("A process does not have the heap source that heap.source asks for", zap.String("source", string(c.wanted)))
		}
		if p.Ended != 0 {
			delete(c.choices, p)
		}
	}
	c.waiter.Renew()
	profile.AddCounts(r.Health.FailedAttachments, c.failures)
	return nil
}

// Close implements probe.Probe.
func (c *Chooser) Close() {
	close(c.closing)
	c.running.Wait()
}
