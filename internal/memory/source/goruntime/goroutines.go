package goruntime

import (
	"cmp"
	"errors"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// The goroutines of a go statement can be a leak once they have grown in number by leastPile,
// and to a new high at leastHighs readings. Stacks that only get deeper are none.
const (
	leastPile  = 64
	leastHighs = 3
)

// goroutines feeds a heap whose blocks are the stacks of a program's goroutines, which the
// runtime's table leaves out. It needs the event lock.
type goroutines struct {
	heap *memory.Heap
	// statements has those that have had goroutines, by their return addresses.
	statements map[uint64]*statement
	// fresh is set if there has been a reading since the last Collect.
	fresh bool
	// logged is set once the log has told of a leak.
	logged bool
}

// statement is a go statement.
type statement struct {
	// site is nil while it has no goroutines.
	site *memory.Site
	// These are counts of its goroutines, and highs is how often most has risen.
	now, fewest, most float64
	highs             int
}

func (s *statement) observe(count float64) {
	if count > s.most {
		s.highs++
	}
	s.now, s.fewest, s.most = count, min(s.fewest, count), max(s.most, count)
}

func (s *statement) hasGrown() bool { return s.now-s.fewest >= leastPile }

func (s *statement) mayLeak() bool { return s.hasGrown() && s.highs >= leastHighs }

// readGoroutines takes in the runtime's list of them.
func (g *program) readGoroutines(contents goheap.Memory) error {
	now := kernel.Now()
	counts, err := g.reader.Goroutines(contents)
	if g.probe.waiter.Err() != nil {
		g.reader.ForgetStatements()
	}
	if err = cmp.Or(g.probe.waiter.Err(), err); errors.Is(err, goheap.ErrMoved) {
		return nil
	} else if err != nil {
		return err
	}
	g.probe.env.Do(func() {
		if g.process.IsCurrent() {
			g.goroutines.take(counts, now, g.stackOfStatement)
		}
	})
	return nil
}

// stackOfStatement returns nil if the program's file did not answer in time. It needs the event lock.
func (g *program) stackOfStatement(address uint64) []byte {
	sample := kernel.Sample{SharedSample: &bpf.SharedSample{Walk: bpf.SharedWalkWALK_COMPLETE, Space: g.process.Space()}, User: []uint64{address}}
	resolved := g.probe.env.Stacks.Resolve(g.process, sample, "heap", true)
	if stack.WasSlow(resolved) {
		return nil
	}
	return []byte(stack.Stack(resolved).OfGoroutines())
}

func (gs *goroutines) take(counts map[uint64]goheap.Goroutines, now kernel.Time, stackOf func(uint64) []byte) {
	for address, count := range counts {
		if gs.statements[address] == nil {
			gs.statements[address] = &statement{fewest: count.Count, most: count.Count}
		}
	}
	for address, s := range gs.statements {
		count := counts[address]
		s.observe(count.Count)
		if s.site == nil && count.Count > 0 {
			if resolved := stackOf(address); resolved != nil {
				s.site = gs.heap.Site(resolved, stack.Thread{})
			}
		}
		switch {
		case s.site == nil:
		case count.Count == 0:
			gs.heap.DropCount(s.site)
			s.site = nil
		default:
			inUse := leak.Amount{Bytes: min(count.StackBytes, maxFigure), Blocks: count.Count}
			gs.heap.SetCount(s.site, memory.Count{InUse: inUse, Turnover: count.Turnover, Excused: !s.mayLeak()}, now)
		}
	}
	gs.fresh = true
}

// setStatus keeps the heap silent while no goroutines pile up. Only its leaks are ever reported, so
// that what is allocated and in use stays comparable with the program's own profile.
func (gs *goroutines) setStatus(tableIsJudged bool) {
	var hasGrown, mayLeak bool
	for _, s := range gs.statements {
		hasGrown, mayLeak = hasGrown || s.hasGrown(), mayLeak || s.mayLeak()
	}
	gs.heap.Status = memory.Status{
		Silent: !gs.fresh || !hasGrown, Source: profile.SourceGoroutines, Period: 1, NoAllocated: true, NoInUse: true,
		// A leak of 0 bytes would be taken for that of the whole process.
		NoLeaks: !tableIsJudged && !mayLeak,
	}
	gs.fresh = false
}

// failGoroutines says why a program's goroutines are not counted, unless the cause is that it has gone.
func (p *Probe) failGoroutines(g *program, err error) {
	switch {
	case errors.Is(err, slowio.ErrTimeout):
		p.fail(g, err)
	case g.process.IsCurrent() && g.process.IsAlive():
		p.notices.About("goroutines", g.process).Info("Cannot count the goroutines of a Go program", zap.Error(err))
	}
}

// Summarize implements probe.Summarizer. It logs goroutines that pile up, once for each process.
func (p *Probe) Summarize(r *probe.Report) {
	for target, g := range p.programs {
		figures := r.Processes[target]
		if figures == nil || g.goroutines.logged {
			continue
		}
		if count := leakedGoroutines(figures, profile.HeapUser.Objects(profile.Leaked)); count > 0 {
			g.goroutines.logged = true
			p.env.Log.Info("Goroutines pile up in a process", zap.Int("pid", target.PID()), zap.String("service", target.Details.ServiceName),
				zap.String("advice", advice.Goroutines(count, leakedGoroutines(figures, profile.HeapUser.Space(profile.Leaked)), "")))
		}
	}
}

func leakedGoroutines(f *probe.Figures, t profile.Type) (sum int64) {
	for _, p := range f.Profiles {
		if p.Type == t && p.HeapSource == profile.SourceGoroutines {
			for _, v := range p.Values {
				sum += v.Value
			}
		}
	}
	return sum
}
