package scanner

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// view is the two profiles of one view of the heap.
type view struct{ space, objects *probe.Profile }

func addView(f *probe.Figures, v profile.HeapView) view {
	return view{f.AddProfile(profile.HeapUser.Space(v), 1, profile.SourceScan), f.AddProfile(profile.HeapUser.Objects(v), 1, profile.SourceScan)}
}

// addPart returns the bytes.
func (v view) addPart(p *part, e profile.Evidence) int64 {
	space, objects := p.sample(p.Bytes), p.sample(p.Blocks)
	space.Evidence, objects.Evidence = e, e
	v.space.Samples, v.objects.Samples = append(v.space.Samples, space), append(v.objects.Samples, objects)
	return space.Value
}

// addStack returns the bytes.
func (v view) addStack(s stack.Stack, amount leak.Amount, e profile.Evidence) int64 {
	add := func(p *probe.Profile, estimate float64) int64 {
		value := p.Add(stack.Place{Stack: s}, estimate)
		if value > 0 {
			p.Values[len(p.Values)-1].Evidence = e
		}
		return value
	}
	add(v.objects, amount.Blocks)
	return add(v.space, amount.Bytes)
}

// report adds the last scan to the figures of a process, which have those of its heaps.
func (s *subject) report(env memory.Env, target *process.Process, r *probe.Report) {
	f, last, allocator := r.For(target), s.last, env.Heaps.OfAllocator(target)
	reportedAs := func(s stack.Stack) stack.Stack {
		if allocator == nil {
			return s
		}
		return allocator.ReportedAs(s)
	}
	leaks := last.addEvidence(f, reportedAs)
	if r.End.Sub(last.at) < time.Duration(env.Config.Leak.MinAge+2*env.Config.CollectionInterval) {
		last.mendEstimates(f, reportedAs)
	}

	add := func(m profile.Metric) {
		m.HeapKind = profile.HeapUser
		f.Metrics = append(f.Metrics, m)
	}
	add(profile.Metric{Name: profile.HeapScanAge, Float: max(0, r.EndOf(target).Sub(last.at).Seconds())})
	held := addView(f, profile.Held)
	for i := range last.held {
		held.addPart(&last.held[i], profile.Evidence{})
	}
	if last.knowsLost {
		lost, bytes := addView(f, profile.Lost), int64(0)
		for from, amounts := range last.lostByStack {
			for e, amount := range amounts {
				bytes += lost.addStack(reportedAs(from), amount, e)
			}
		}
		for i := range last.lost {
			bytes += lost.addPart(&last.lost[i], last.lost[i].evidence)
		}
		// Beside an exit, the sum would be taken for all that the process ever lost.
		if target.End != profile.EndExit || s.wasRequested {
			add(profile.Metric{Name: profile.HeapLost, Int: bytes})
		}
	}

	// A stack says more than a type, so probes get twice their usual time to find one.
	c := env.Config
	isBlind := allocator == nil || allocator.Status.Totals.Sight == leak.Blind
	isOverdue := s.growing > 2*(int(c.Leak.MinAge/c.CollectionInterval)+leak.RisesForVerdict+1)
	isWarmingUp := env.Stacks.JITOf(target) != nil && s.trends.leakedBytes() < memory.WarmUpBytes
	if s.calm == 0 && !isWarmingUp {
		s.trends.report(f, &s.lines, leaks == 0 && (isBlind || isOverdue), leaks > 0)
	}
}

// addEvidence gives each leak of the C heap what was found of most of its blocks. It returns how many there are.
func (last *findings) addEvidence(f *probe.Figures, reportedAs func(stack.Stack) stack.Stack) (leaks int) {
	votes := map[stack.Stack]map[profile.Evidence]leak.Amount{}
	for from, amounts := range last.byStack {
		for e, amount := range amounts {
			addTo(votes, reportedAs(from), e, amount)
		}
	}
	for _, p := range f.Profiles {
		isBytes := p.Type == profile.HeapUser.Space(profile.Leaked) || p.Type == profile.HeapMmap.Space(profile.Leaked)
		if !isBytes && p.Type != profile.HeapUser.Objects(profile.Leaked) && p.Type != profile.HeapMmap.Objects(profile.Leaked) {
			continue
		}
		for i := range p.Values {
			v := &p.Values[i]
			v.Evidence = winner(votes[v.Stack])
			if isBytes && v.Stack.MayBeInMalloc() && p.HeapSource != config.SourceGo && p.HeapSource != profile.SourceGoroutines {
				leaks++
			}
		}
	}
	return leaks
}

// mendEstimates lowers a leak from windows that is many times what the scan has counted where its blocks lie.
// A leak that is a small part of all allocations has few samples, and one of them can weigh far too much.
func (last *findings) mendEstimates(f *probe.Figures, reportedAs func(stack.Stack) stack.Stack) {
	const leastExcess = 4
	groups := map[stack.Stack]map[int]int64{}
	for from, counted := range last.counted {
		under := reportedAs(from)
		if groups[under] == nil {
			groups[under] = map[int]int64{}
		}
		maps.Copy(groups[under], counted)
	}
	factors := map[stack.Stack]float64{}
	for v := range leaksInWindows(f, profile.HeapUser.Space(profile.Leaked)) {
		var counted int64
		for _, bytes := range groups[v.Stack] {
			counted += bytes
		}
		if counted > 0 && v.Value > leastExcess*counted {
			f.AddToMetric(profile.HeapLeaked, profile.HeapUser, counted-v.Value)
			factors[v.Stack], v.Value = float64(counted)/float64(v.Value), counted
		}
	}
	for v := range leaksInWindows(f, profile.HeapUser.Objects(profile.Leaked)) {
		if factor, isMended := factors[v.Stack]; isMended {
			v.Value = max(1, int64(factor*float64(v.Value)))
		}
	}
}

func leaksInWindows(f *probe.Figures, t profile.Type) iter.Seq[*probe.Value] {
	return func(yield func(*probe.Value) bool) {
		for _, p := range f.Profiles {
			for i := 0; i < len(p.Values) && p.Type == t && p.HeapSource == profile.SourceWindows; i++ {
				if !yield(&p.Values[i]) {
					return
				}
			}
		}
	}
}

// winner takes the state that most bytes have, and in that the largest group.
func winner(votes map[profile.Evidence]leak.Amount) profile.Evidence {
	byState := map[profile.HeapView]float64{}
	for e, amount := range votes {
		byState[e.State] += amount.Bytes
	}
	if len(votes) == 0 {
		return profile.Evidence{}
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(votes)), func(a, b profile.Evidence) int {
		return cmp.Or(cmp.Compare(byState[a.State], byState[b.State]), cmp.Compare(votes[a].Bytes, votes[b].Bytes), cmp.Compare(a.Holder+a.Type, b.Holder+b.Type))
	})
}
