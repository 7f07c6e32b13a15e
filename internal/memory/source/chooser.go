package source

import (
	"cmp"
	"os"
	"strings"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Chooser remembers the choice for each selected process, and revises it as the process maps
// files. Its methods need the event lock, unless they say otherwise.
type Chooser struct {
	env        probe.Env
	candidates []Candidate
	// announce tells the probes of a choice that was made outside Update.
	announce func(*process.Process)

	choices map[*process.Process]*choice
	// waiter is what open files are read through, and offers says what they offer.
	waiter   *slowio.Waiter
	offers   map[*process.Object]offer
	failures map[string]int64
	notices  probe.Notices

	survey survey
	// turns is nil unless heap.attach is growing.
	turns *turns[*process.Process]
}

type choice struct {
	source, logged string
	// sourceForC measures the C heap that source leaves out, or is "".
	sourceForC string
	// best and forC are the lowest ranks that the process's files have offered, and hasC is set if any had it.
	best, forC int
	hasC       bool
	// refused is set once a refusal has been counted, and incomplete while some files are yet to be read.
	refused, incomplete bool
}

// sources names them for the log.
func (c *choice) sources() string {
	if c.sourceForC == "" {
		return c.source
	}
	return c.source + " and " + c.sourceForC
}

// NewChooser returns a Chooser among the given candidates, the best first. The caller must Close it.
func NewChooser(env probe.Env, candidates []Candidate, announce func(*process.Process)) *Chooser {
	c := &Chooser{
		env:        env,
		candidates: candidates,
		announce:   announce,
		choices:    map[*process.Process]*choice{},
		waiter:     slowio.NonBlocking(),
		offers:     map[*process.Object]offer{},
		failures:   map[string]int64{},
		notices:    probe.Notices{Log: env.Log},
	}
	if env.Config.Heap.Attach == config.AttachGrowing {
		c.turns = newTurns[*process.Process](int(env.Config.Leak.MinAge / env.Config.CollectionInterval))
	}
	c.startSurveys()
	return c
}

// SourceOf implements memory.Env's function of that name.
func (c *Chooser) SourceOf(p *process.Process) string {
	if made := c.choices[p]; made != nil {
		return made.source
	}
	return ""
}

// SourceOfC is SourceOf for the sources that measure a C heap, which need not be the main one.
func (c *Chooser) SourceOfC(p *process.Process) string {
	if made := c.choices[p]; made != nil {
		return cmp.Or(made.sourceForC, made.source)
	}
	return ""
}

// MayProbe implements memory.Env's function of that name.
func (c *Chooser) MayProbe(p *process.Process) bool {
	if c.turns != nil {
		return c.turns.has(p)
	}
	return p.Included()
}

// Follow gives probes to the processes that grow, and takes them from those that have stopped or have had their turn.
func (c *Chooser) Follow(r *probe.Report) {
	if c.turns == nil || r.Early {
		return
	}
	interval := map[*process.Process]growth{}
	for p, figures := range r.Processes {
		if _, isWatched := figures.Metrics.Sum(profile.MemoryResident); isWatched && p.Ended == 0 && p.PID() != os.Getpid() {
			made := cmp.Or(c.choices[p], &choice{})
			interval[p] = growth{
				program: p.Details.ServiceName + "\x00" + p.Details.ExecutablePath, metrics: figures.Metrics,
				canBeProbed: made.source == "" || made.source == config.SourceUprobe || made.hasC, isJava: c.env.Stacks.RuntimeOf(p) == profile.FrameJVM,
			}
		}
	}
	for _, p := range c.turns.next(interval) {
		if made := c.choices[p]; made != nil && made.source == config.SourceUprobe {
			made.source, made.logged = "", ""
		} else if made != nil && made.sourceForC == config.SourceUprobe {
			made.sourceForC, made.logged = "", made.source
		}
		c.announce(p)
	}
}

// Update implements process.Listener. It comes before the Update of any source.
func (c *Chooser) Update(p *process.Process) {
	switch wanted := c.env.Config.Heap.Source; {
	case p.IsKernelThread() || p.PID() == os.Getpid():
	case wanted == config.SourceUprobe && (c.turns == nil || c.turns.has(p)):
		c.choices[p] = &choice{source: wanted, logged: wanted}
	case wanted == config.SourceUprobe:
	case p.Included() && c.canInherit(p.CopyOf()):
		inherited := *c.choices[p.CopyOf()]
		inherited.logged = inherited.sources()
		c.choices[p] = &inherited
	case p.Included() || c.MayProbe(p) || c.choices[p] != nil:
		c.revise(p)
	default:
		c.survey.add(p)
	}
}

// canInherit reports whether the choice for a parent, which may be nil, holds for an included child.
func (c *Chooser) canInherit(parent *process.Process) bool {
	made := c.choices[parent]
	return made != nil && !made.incomplete && parent.Included() && c.MayProbe(parent) == (c.turns == nil)
}

// Remove implements process.Listener.
func (c *Chooser) Remove(p *process.Process) { delete(c.survey.waiting, p) }

// Forget drops what is known of a file that is about to be closed.
func (c *Chooser) Forget(o *process.Object) { delete(c.offers, o) }

// revise only ever moves a process to a better source.
func (c *Chooser) revise(p *process.Process) {
	made := c.choices[p]
	if made == nil {
		made = &choice{best: len(c.candidates), forC: len(c.candidates)}
		c.choices[p] = made
	}
	made.incomplete = p.OpenFiles() != nil
	for object := range p.Objects() {
		o, err := c.offerOf(object)
		if err != nil {
			_ = p.Postpone(err)
			made.incomplete = true
			continue
		}
		made.best, made.forC, made.hasC = min(made.best, o.best), min(made.forC, o.forC), made.hasC || o.hasC
		if o.refusal != nil && (o.refusedBy <= made.best || made.hasC && p.Included()) && !made.refused {
			made.refused = true
			source := c.candidates[o.refusedBy].Source
			c.failures[source+"_refused"]++
			c.notices.About("refused", p).Warn("Cannot use the "+strings.ToUpper(source)+" heap probes of a file",
				zap.String("file", object.Path), zap.Error(o.refusal))
		}
	}
	made.source = cmp.Or(choose(c.env.Config.Heap.Source, c.candidates, made.best, c.MayProbe(p), !made.incomplete), made.source)
	if made.hasC && (p.Included() || c.MayProbe(p)) {
		made.sourceForC = cmp.Or(choose(c.env.Config.Heap.Source, c.candidates, made.forC, c.MayProbe(p), !made.incomplete), made.sourceForC)
	}
}

// offerOf fails if the file could not be read in time.
func (c *Chooser) offerOf(object *process.Object) (offer, error) {
	o, known := c.offers[object]
	if known {
		return o, nil
	}
	c.waiter.Clear()
	o = examine(c.candidates, object.ELF.Via(c.waiter), object.IsProgram(), c.env.Config.Heap.Discover)
	if c.waiter.Err() == nil {
		c.offers[object] = o
	}
	return o, c.waiter.Err()
}

// Explain returns the source that `heap.source: auto` picks for a process that a rule selects, and
// the file that decided it. With uprobes, that is one for which a candidate was refused, if any.
func Explain(p *process.Process, candidates []Candidate) (source, file string, refusal error) {
	c := NewChooser(probe.Env{Config: config.Default(), Log: zap.NewNop()}, candidates, nil)
	defer c.Close()
	c.waiter = slowio.Blocking(patience)
	c.revise(p)
	made := c.choices[p]
	for object, o := range c.offers {
		if o.best == made.best && (o.best < len(candidates) || o.refusal != nil) {
			return made.source, object.Path, o.refusal
		}
	}
	return made.source, "", nil
}

// EndInterval logs the choices, since by now a new process has mapped its libraries.
func (c *Chooser) EndInterval(health *profile.Health) {
	for p, made := range c.choices {
		if sources := made.sources(); sources != made.logged {
			made.logged = sources
			c.notices.About(sources, p).Info("Chose a heap source", zap.String("source", sources))
		} else if made.source == "" && c.MayProbe(p) && !made.incomplete {
			c.notices.About("lacking", p).Info("A process does not have the heap source that heap.source asks for",
				zap.String("source", c.env.Config.Heap.Source))
		}
		if p.Ended != 0 {
			delete(c.choices, p)
		}
	}
	c.waiter.Renew()
	profile.AddCounts(health.FailedAttachments, c.failures)
}
