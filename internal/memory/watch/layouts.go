package watch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory/mappings"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

const (
	// Reading layouts may take readingShare of a core, and save up maxCredit.
	readingShare = 0.01
	maxCredit    = time.Second
	// A process that does not grow is read again when it has changed by 1/driftPart.
	driftPart = 50
	// A process that cannot be read waits twice as many readings each time, up to 1<<longestBackOff.
	longestBackOff = 5
	// maxJobs bounds the processes that are read in one round.
	maxJobs = 256
)

// fileTraits has what the name and the symbols of each file say. It needs the event lock.
type fileTraits map[*process.Object]region.Traits

// job is the reading of one process. It is planned and finished under the event lock, and run without.
type job struct {
	subject *subject
	at      counts
	// wantsLayout is false if only the descriptors are to be looked at.
	wantsLayout, wantsShares bool
	request                  region.Request
	survey                   mappings.Survey
	// unsearched has the files whose symbols are yet to be searched. traits has the results.
	unsearched []*process.Object
	traits     fileTraits

	hasRun bool
	layout *region.Layout
	shares map[string]float64
}

func (s *subject) wantsLayout() bool {
	d := s.detail
	drift := max(s.now.private-d.layoutAt.private, d.layoutAt.private-s.now.private, s.now.shared-d.layoutAt.shared, d.layoutAt.shared-s.now.shared)
	switch {
	case d.failures > 1 && s.readings < d.triedIn+1<<min(d.failures-1, longestBackOff):
		return false
	case d.layoutIn == 0 || d.layout.Partial || d.mappings != nil && d.mappings.HasChanged():
		return true
	case s.process.Included() || s.trend.Growing:
		// Before Linux 6.2, each thread keeps its first pages out of the counters.
		return drift > 0 || s.now.threads != d.layoutAt.threads
	}
	return drift > s.now.bytes()/driftPart
}

func (s *subject) wantsShares() bool { return s.now.descriptors != s.detail.sharesAt }

// planJobs returns what is to be read, the most urgent first: processes that grow, and then the stalest.
func (p *Probe) planJobs(round []*subject) (jobs []*job) {
	due := slices.DeleteFunc(slices.Clone(round), func(s *subject) bool {
		return s.detail == nil || s.process.Ended != 0 || !s.wantsLayout() && !s.wantsShares()
	})
	urgency := func(s *subject) int {
		if s.growsAtAll() {
			return 4 * (s.readings - s.detail.triedIn)
		}
		return s.readings - s.detail.triedIn
	}
	slices.SortFunc(due, func(a, b *subject) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(b.now.bytes(), a.now.bytes()))
	})
	for _, s := range due[:min(len(due), maxJobs)] {
		j := &job{subject: s, at: s.now, wantsShares: s.wantsShares(), request: region.Request{Thread: s.process.LiveThread()}}
		// Without its files, the heap of its runtime would not be recognised.
		if s.wantsLayout() && s.process.OpenFiles() == nil {
			j.planLayout(p.files, p.env.Config.Heap.Discover)
			j.request.Addresses = someAddresses(p.env.Heaps.OfAllocator(s.process))
		}
		jobs = append(jobs, j)
	}
	return jobs
}

func (j *job) planLayout(files fileTraits, searchLibraries bool) {
	d := j.subject.detail
	j.wantsLayout = true
	j.request.Landmarks, j.request.Noise = d.layout.Landmarks, counterNoise()
	for o, loaded := range j.subject.process.Objects() {
		traits, known := files[o]
		if !known {
			traits = region.TraitsByName(o)
			if o.IsProgram() || searchLibraries && traits == 0 {
				j.unsearched = append(j.unsearched, o)
			} else {
				files[o] = traits
			}
		}
		j.request.Program.Add(o.ELF, loaded, traits)
	}
	if d.mappings != nil {
		j.survey = d.mappings.Survey()
		j.request.Ranges = j.survey.Ranges
	}
}

func (j *job) finish(files fileTraits) {
	s, d := j.subject, j.subject.detail
	maps.Copy(files, j.traits)
	if j.shares != nil {
		d.takeShares(j.shares, j.at.descriptors)
	}
	if j.hasRun {
		d.triedIn = s.readings
	}
	if j.layout != nil && !j.layout.Partial {
		d.failures = 0
	} else if j.hasRun && j.wantsLayout {
		d.failures++
	}
	// After an exec, what was read may be of the next program.
	if j.layout == nil || s.process.End == "" && !s.process.IsCurrent() {
		return
	}
	if j.layout.Partial && j.layout.Resident[region.Other] > d.regions(j.at)[region.Other] {
		return // The layout before tells more.
	}
	if d.layoutIn == 0 || d.layout.Partial && d.layout.Resident == d.first {
		d.first, d.rounds = j.layout.Resident, 0
	}
	d.layout, d.layoutAt, d.layoutIn = *j.layout, j.at, s.readings
	if d.mappings != nil && !j.layout.Partial {
		d.mappings.Measured(j.survey, j.layout)
	}
	d.layout.Uses = nil
}

// layoutReader runs jobs, within its share of a core.
type layoutReader struct {
	reserves *region.Reserves
	waiter   *slowio.Waiter
	credit   time.Duration
	paidAt   time.Time
}

func newLayoutReader(k *kernel.Kernel) layoutReader {
	return layoutReader{reserves: region.OpenReserves(k), waiter: slowio.Blocking(slowio.Deadline), credit: maxCredit, paidAt: time.Now()}
}

// run does the first job unless it is deep in debt, so that the most urgent process is seldom stale.
func (r *layoutReader) run(jobs []*job) {
	began := time.Now()
	r.credit = min(maxCredit, r.credit+time.Duration(readingShare*float64(began.Sub(r.paidAt))))
	defer r.waiter.Renew()
	searched := fileTraits{}
	for i, j := range jobs {
		if time.Since(began) > r.credit && (i > 0 || r.credit < -maxCredit) {
			break
		}
		j.hasRun = true
		if j.wantsShares {
			j.shares, _ = process.DescriptorShares(j.request.Thread)
		}
		if j.wantsLayout && r.search(j, searched) {
			r.readLayout(j)
		}
	}
	r.credit, r.paidAt = r.credit-time.Since(began), began
}

// search gives a job its traits. It reports whether all files answered in time.
func (r *layoutReader) search(j *job, searched fileTraits) bool {
	j.traits = fileTraits{}
	for _, o := range j.unsearched {
		traits, known := searched[o]
		if !known {
			r.waiter.Clear()
			traits = region.TraitsByName(o) | region.TraitsBySymbols(o.ELF.Via(r.waiter))
			if r.waiter.Err() != nil {
				return false
			}
		}
		searched[o], j.traits[o] = traits, traits
		j.request.Program.Traits |= traits
	}
	return true
}

func (r *layoutReader) readLayout(j *job) {
	j.request.AreUnreserved = r.reserves.AreUnreserved
	// If that fails, growth shows as Other, and the advice says why.
	if layout, err := region.Read(j.request); err == nil {
		j.layout = &layout
	}
}

func (r *layoutReader) close() { r.reserves.Close() }
