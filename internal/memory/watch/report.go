package watch

import (
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/memory/mappings"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// byRegion has bytes by the regions that users see.
type byRegion map[profile.Region]float64

func regionsOf(sizes region.Sizes) byRegion {
	sums := byRegion{}
	for kind, bytes := range sizes {
		sums[region.Kind(kind).Region()] += float64(bytes)
	}
	return sums
}

// report adds the process's memory to its figures, which have those of its heaps by now. Of a
// process that has ended, that is the last reading. What is not known is left out.
func (s *subject) report(f *probe.Figures) {
	add := func(name profile.MetricName, part string, value int64) {
		f.Metrics = append(f.Metrics, profile.Metric{Name: name, Part: part, Int: value})
	}
	addRate := func(name profile.MetricName, rate float64, known bool) {
		if known {
			f.Metrics = append(f.Metrics, profile.Metric{Name: name, Float: rate})
		}
	}
	if s.process.End != "" {
		add(profile.ProcessEnds, string(s.process.End), 1)
	}
	d := s.detail
	if d == nil {
		return
	}
	var held map[mappings.Owner]float64
	if d.mappings != nil {
		held = d.mappings.Held()
	}
	leaked, _ := f.Metrics.Part(profile.HeapLeaked, string(profile.HeapMmap))
	d.hasLeakingMappings = leaked > 0 || d.mappings != nil && d.mappings.HasLeakingBlocks()

	resident, change := regionsOf(d.regions(s.now)), regionsOf(d.change(s.now))
	explained, unexplained := d.explain(change, f, held)
	for _, r := range profile.Regions() {
		add(profile.MemoryResident, string(r), int64(resident[r]))
		if d.rounds > 1 && (change[r] != 0 || resident[r] != 0) {
			add(profile.MemoryChange, string(r), int64(change[r]))
		}
		if d.rounds > 1 && explained[r] > 0 {
			add(profile.MemoryExplained, string(r), int64(explained[r]))
		}
	}
	if d.rounds > 1 {
		add(profile.MemoryUnexplained, "", int64(unexplained))
	}
	for kind, room := range d.room {
		add(profile.MemoryRoom, string(kind.Region()), room)
	}
	addRate(profile.MemoryGrowth, s.trend.Rate, s.trend.Known)
	addRate(profile.MemoryTimeToLimit, d.outlook.seconds, d.outlook.hasTime)
	add(profile.Threads, "", s.now.threads)
	addRate(profile.ThreadGrowth, s.threads.Rate, s.threads.Growing)
	for kind, share := range d.shares {
		add(profile.Descriptors, kind, int64(math.Round(share*float64(s.now.descriptors))))
	}
	if s.descriptors.Growing {
		f.Metrics = append(f.Metrics, profile.Metric{Name: profile.DescriptorGrowth, Part: d.growingKind(), Float: s.descriptors.Rate})
	}
	f.Metrics = append(f.Metrics, d.outlook.outside...)
	addProfile(f, resident, held)
}

// addProfile puts each region's bytes under its root frame, beneath the stacks that made them where those are known.
func addProfile(f *probe.Figures, resident byRegion, held map[mappings.Owner]float64) {
	p := f.AddProfile(profile.Resident(), 1, "")
	for owner, bytes := range held {
		r := owner.Kind.Region()
		resident[r] -= float64(p.Add(stack.Place{Stack: owner.Stack.Under(r)}, min(bytes, resident[r])))
	}
	for r, bytes := range resident {
		p.Add(stack.Place{Stack: stack.Stack("").Under(r)}, bytes)
	}
}

// heldByStacks returns how much of each region known stacks hold. A region that nothing measures has no entry.
// objects is the leaks among the objects of Python, Java or V8.
func heldByStacks(f *probe.Figures, mapped map[mappings.Owner]float64) (held byRegion, objects float64) {
	held = byRegion{}
	for owner, bytes := range mapped {
		held[owner.Kind.Region()] += bytes
	}
	var goroutines float64
	// What has leaked is a part of what is in use, and a large block is a mapping too. So the most counts.
	for _, p := range f.Profiles {
		if p.Type != profile.HeapUser.Space(profile.InUse) && p.Type != profile.HeapUser.Space(profile.Leaked) {
			continue
		}
		r, bytes := profile.RegionMalloc, 0.0
		if p.HeapSource == config.SourceGo {
			r = profile.RegionManaged
		}
		for _, v := range p.Values {
			if v.Stack != stack.Overflow {
				bytes += float64(v.Value)
			}
		}
		// A leak that a scan has found has a type instead of a stack.
		for _, s := range p.Samples {
			bytes += float64(s.Value)
		}
		if p.IsManaged {
			objects += bytes
			continue
		}
		if p.HeapSource == profile.SourceGoroutines {
			goroutines = bytes
			continue
		}
		held[r] = max(held[r], bytes)
	}
	// Go's table leaves out the stacks of goroutines, though they lie in its heap.
	if goroutines > 0 {
		held[profile.RegionManaged] += goroutines
	}
	return held, objects
}

// explain holds each region's growth against what its stacks have come to hold meanwhile. No stack
// can explain growth in another region, so a cache that turns over hides no leak elsewhere.
func (d *detail) explain(change byRegion, f *probe.Figures, mapped map[mappings.Owner]float64) (explained byRegion, unexplained float64) {
	held, objects := heldByStacks(f, mapped)
	home := profile.RegionManaged
	// The JVM's ZGC keeps its heap in shared memory.
	if d.managed.java != nil && change[profile.RegionShared] > change[home] {
		home = profile.RegionShared
	}
	explained = byRegion{home: max(0, min(change[home], objects))}
	for r, bytes := range change {
		now, measured := held[r]
		before, known := d.heldAtFirst[r]
		// Go's table also has what was allocated before we came. Probes start from nothing.
		if measured && !known && (d.rounds <= 1 || r == profile.RegionManaged) {
			before = now
		}
		if measured {
			d.heldAtFirst[r] = min(before, now)
			explained[r] = max(explained[r], min(bytes, now-d.heldAtFirst[r]))
		}
		unexplained += bytes - explained[r]
	}
	return explained, max(0, unexplained)
}

// advise logs growth once, when it has gone on for as long as a verdict would have taken.
func (s *subject) advise(env memory.Env, metrics profile.Metrics) {
	d, c := s.detail, env.Config
	patience := time.Duration(c.Leak.MinAge + (leak.RisesForVerdict+1)*c.CollectionInterval)
	if d.advised || d.growingSince == 0 || kernel.Now().Sub(d.growingSince) < patience {
		return
	}
	if what := advice.For(metrics); len(what) > 0 {
		d.advised = true
		env.Log.Info("A process keeps growing", zap.Int("pid", s.process.PID()), zap.String("service", s.process.Details.ServiceName),
			zap.String("memory", advice.Summary(metrics)), zap.Strings("advice", what))
	}
}
