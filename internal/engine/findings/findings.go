// Package findings follows each leak from one snapshot to the next. It says what the leak has grown by, logs it once,
// and keeps it in the snapshots when nothing measures it any more: after its probes have come off, or after a restart.
package findings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

const (
	// maxFindings bounds those that are followed in one process, and maxKept those of them that stay when they are no longer measured.
	maxFindings, maxKept = 1024, 16
	// keptFor is how long one stays, unless its blocks are lost for good.
	keptFor = time.Hour
)

// Finding is one stack or type with a leak verdict. Its exported fields are saved.
type Finding struct {
	Kind   profile.HeapKind
	Source string
	// Sample has the bytes that are reported. Blocks is 0 if they are not counted.
	Sample profile.Sample
	Blocks int64
	// MeasuredAt is the last time at which it had a verdict. The process then had Resident bytes, or 0 if that is not known.
	MeasuredAt time.Time
	Resident   int64

	// isKept is set while nothing measures it.
	isKept bool
	// highest is the most that has been measured since it was last kept. earlier is what that leaves out.
	highest, earlier int64
}

// Process is the findings of one process.
type Process struct {
	byKey map[key]*Finding
	// logged has those that have been logged.
	logged map[key]bool
}

type key struct {
	kind   profile.HeapKind
	frames string
}

func keyOf(kind profile.HeapKind, stack []*profile.Frame) key {
	var frames strings.Builder
	for _, f := range stack {
		fmt.Fprintf(&frames, "%x %s:%d\n", f.Address, f.Lines[0].Function, f.Lines[0].Line)
	}
	return key{kind, frames.String()}
}

// Restore returns findings that stay until they are measured again.
func Restore(saved []Finding) *Process {
	p := &Process{byKey: map[key]*Finding{}, logged: map[key]bool{}}
	for _, f := range saved {
		f.isKept = true
		k := keyOf(f.Kind, f.Sample.Stack)
		p.byKey[k], p.logged[k] = &f, true
	}
	return p
}

// Largest returns those that are worth saving.
func (p *Process) Largest() (largest []Finding) {
	for _, k := range p.bySize(maxKept) {
		largest = append(largest, *p.byKey[k])
	}
	return largest
}

func (p *Process) bySize(limit int) []key {
	keys := slices.SortedFunc(maps.Keys(p.byKey), func(a, b key) int {
		return cmp.Or(cmp.Compare(p.byKey[b].Sample.Value, p.byKey[a].Sample.Value), cmp.Compare(a.frames, b.frames))
	})
	return keys[:min(len(keys), limit)]
}

// IsEmpty reports whether it has none, and has never had one that was logged.
func (p *Process) IsEmpty() bool { return len(p.byKey)+len(p.logged) == 0 }

// Update takes in a process's figures, and adds to them. With probesComeOff, a leak stays whose verdict goes with its probes or its growth.
// It returns the findings that are news.
func (p *Process) Update(figures *profile.Process, now time.Time, probesComeOff bool) (news []Finding) {
	resident, _ := figures.Metrics.Sum(profile.MemoryResident)
	measured := leaksIn(figures)
	for k, m := range measured {
		f := p.byKey[k]
		if f == nil && len(p.byKey) >= maxFindings {
			continue
		} else if f == nil {
			f = &Finding{highest: m.Sample.Value}
			p.byKey[k] = f
		}
		if f.isKept {
			// New probes see only new blocks. Other sources may count the same again, so only what it gains from here on is added.
			f.highest, f.earlier = m.Sample.Value, max(0, f.Sample.Value-m.Sample.Value)
		}
		grown := m.Sample.Value - f.highest
		if grown > 0 || m.Sample.Value < f.highest/2 {
			f.highest = m.Sample.Value
		}
		m.MeasuredAt, m.Resident, m.highest, m.earlier = now, int64(resident), f.highest, f.earlier
		*f = *m
		if f.Kind == profile.HeapUser || f.Kind == profile.HeapMmap {
			f.addTo(figures, profile.LeakGrowth(), grown)
		}
		f.addLeaked(figures, f.earlier)
		f.Sample.Value += f.earlier
	}
	p.keep(figures, measured, now, probesComeOff)
	return p.news()
}

// keep drops or reports those that have no verdict now.
func (p *Process) keep(figures *profile.Process, measured map[key]*Finding, now time.Time, probesComeOff bool) {
	resident, knowsResident := figures.Metrics.Sum(profile.MemoryResident)
	for rank, k := range p.bySize(len(p.byKey)) {
		f := p.byKey[k]
		if measured[k] != nil {
			continue
		}
		// The verdict on a collected heap needs no probes, and only a collection ends it.
		isCollected := f.Source == profile.SourceJVM || f.Source == profile.SourceV8
		hasLostProbes := (f.Source == profile.SourceWindows || f.Source == config.SourceUprobe) && figures.Metrics.HeapSource() == ""
		stays := f.isKept || probesComeOff && (hasLostProbes || !advice.Grows(figures.Metrics)) && !isCollected
		isFreed := knowsResident && int64(resident) < f.Resident-f.Sample.Value/2
		isOld := now.Sub(f.MeasuredAt) > keptFor && f.Sample.Evidence.State != profile.Lost
		if f.isKept = true; !stays || isFreed || isOld || rank >= maxKept || f.isReplacedBy(measured) {
			delete(p.byKey, k)
			continue
		}
		f.addLeaked(figures, f.Sample.Value)
		f.addTo(figures, f.Kind.Objects(profile.Leaked), f.Blocks)
	}
}

// isReplacedBy reports whether the same blocks may now be reported under another stack, or as a type.
func (f *Finding) isReplacedBy(measured map[key]*Finding) bool {
	for _, other := range measured {
		isSameGroup := f.Sample.Evidence.Holder != "" && other.Sample.Evidence.Holder == f.Sample.Evidence.Holder
		isSameSite := len(f.Sample.Stack) > 1 && len(other.Sample.Stack) > 1 && keyOf(f.Kind, f.Sample.Stack[:2]) == keyOf(other.Kind, other.Sample.Stack[:2])
		if isSameGroup || isSameSite || other.Source == profile.SourceScan != (f.Source == profile.SourceScan) {
			return true
		}
	}
	return false
}

// news leaves out the small ones, and marks the others as logged.
func (p *Process) news() (news []Finding) {
	const most, leastPart = 3, 10
	largest := p.bySize(most)
	for _, k := range largest {
		if f := p.byKey[k]; !p.logged[k] && len(p.logged) < maxFindings && f.Sample.Value >= p.byKey[largest[0]].Sample.Value/leastPart {
			p.logged[k], news = true, append(news, *f)
		}
	}
	return news
}

// leaksIn adds up the samples of each stack.
func leaksIn(figures *profile.Process) map[key]*Finding {
	leaks := map[key]*Finding{}
	for _, kind := range profile.HeapKinds() {
		for _, typed := range figures.Profiles {
			isBytes := typed.Type == kind.Space(profile.Leaked)
			if !isBytes && typed.Type != kind.Objects(profile.Leaked) {
				continue
			}
			for _, s := range typed.Samples {
				k := keyOf(kind, s.Stack)
				if leaks[k] == nil {
					leaks[k] = &Finding{Kind: kind, Source: typed.HeapSource, Sample: profile.Sample{Stack: s.Stack}}
				}
				f := leaks[k]
				if isBytes && s.Value > f.Sample.Value {
					f.Sample.Evidence = s.Evidence
				}
				if isBytes {
					f.Sample.Value += s.Value
				} else {
					f.Blocks += s.Value
				}
			}
		}
	}
	maps.DeleteFunc(leaks, func(_ key, f *Finding) bool { return f.Sample.Value <= 0 })
	return leaks
}

// addTo adds a sample with the finding's stack to a profile.
func (f *Finding) addTo(figures *profile.Process, t profile.Type, value int64) {
	if value <= 0 {
		return
	}
	i := slices.IndexFunc(figures.Profiles, func(p profile.Profile) bool { return p.Type == t && p.HeapSource == f.Source })
	if i < 0 {
		i, figures.Profiles = len(figures.Profiles), append(figures.Profiles, profile.Profile{Type: t, Period: 1, HeapSource: f.Source})
	}
	figures.Profiles[i].Samples = append(figures.Profiles[i].Samples, profile.Sample{Stack: f.Sample.Stack, Evidence: f.Sample.Evidence, Value: value})
}

// addLeaked adds bytes to the leak profile and to its gauge. They are not unexplained any more.
func (f *Finding) addLeaked(figures *profile.Process, bytes int64) {
	if bytes <= 0 {
		return
	}
	f.addTo(figures, f.Kind.Space(profile.Leaked), bytes)
	hasGauge := false
	for i := range figures.Metrics {
		switch m := &figures.Metrics[i]; {
		case m.Name == profile.HeapLeaked && m.HeapKind == f.Kind:
			m.Int, hasGauge = m.Int+bytes, true
		case m.Name == profile.MemoryUnexplained:
			m.Int = max(0, m.Int-bytes)
		}
	}
	if !hasGauge {
		figures.Metrics = append(figures.Metrics, profile.Metric{Name: profile.HeapLeaked, HeapKind: f.Kind, Int: bytes})
	}
}
