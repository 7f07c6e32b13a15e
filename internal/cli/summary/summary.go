// Package summary puts the findings of a recording into words, the answer first: what leaks, where, and what to try next.
package summary

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// Summary has the processes that leak first, then those with anything else to say, and then the rest. All its text is printable.
type Summary []Process

// Process is what is said of one. A sentence that is not known is empty.
type Process struct {
	Headline, Memory, Growth string
	Leaks                    []Leak
	// Notes say what is not explained, and what to try.
	Notes []string
	// IsOfNote is set if it leaks, or there is advice.
	IsOfNote bool
	History  []report.Reading

	rank float64
}

// Of leaves out the processes whose memory and leaks were not recorded. A source file that has changed after recorded is marked.
func Of(found []report.Process, sources *Sources, recorded time.Time) (s Summary) {
	for i := range found {
		if f := found[i]; f.Regions != nil || f.Leaks != nil {
			s = append(s, describe(&f))
		}
	}
	slices.SortStableFunc(s, func(a, b Process) int { return cmp.Compare(b.rank, a.rank) })
	// More would cost reads, and is seldom shown.
	const mostSources = 10
	for _, p := range s[:min(len(s), mostSources)] {
		for i := range p.Leaks[:min(len(p.Leaks), mostSources)] {
			p.Leaks[i].Source = sources.line(p.Leaks[i].at, recorded)
		}
	}
	return s
}

// IsOfNote reports whether any process leaks, or has advice.
func (s Summary) IsOfNote() bool { return len(s) > 0 && s[0].IsOfNote }

func size(bytes int64) string { return advice.Bytes(float64(bytes)) }

// dropTrifles leaves out the few blocks that most large programs lose once, and returns their size. At an exit nothing is a trifle.
func dropTrifles(f *report.Process) int64 {
	const least = 64 << 10
	all := sumOf(f.Leaks)
	if f.Metrics.End() != profile.EndExit {
		f.Leaks = slices.DeleteFunc(slices.Clone(f.Leaks), func(leak report.Leak) bool { return !leak.HasVerdict && leak.Bytes < least })
	}
	return all - sumOf(f.Leaks)
}

func describe(f *report.Process) Process {
	trifles := dropTrifles(f)
	p := Process{Headline: headline(f), Growth: growth(f), Leaks: leaksOf(f.Leaks), History: f.History, IsOfNote: len(f.Leaks)+len(f.Advice) > 0}
	if f.Regions != nil {
		p.Memory = "Memory: " + advice.Summary(f.Metrics) + report.Ending(f.Metrics.End()) + "."
	}
	if why := f.NotKnown["leaks"]; why != "" && f.Leaks != nil {
		p.Notes = append(p.Notes, "Leaks are not known "+why+".")
	}
	if unexplained := f.UnexplainedBytes; unexplained != nil && p.Growth != "" && *unexplained > *f.GrowthBytes/10 {
		p.Notes = append(p.Notes, fmt.Sprintf("Not explained: %s of the growth.", size(min(*unexplained, *f.GrowthBytes))))
	}
	p.Notes = append(p.Notes, f.Advice...)
	if trifles > 0 && len(f.Leaks) == 0 {
		p.Notes = append(p.Notes, fmt.Sprintf("A scan found %s of lost blocks, which were not seen to grow. lost_space has them.", size(trifles)))
	}
	if p.IsOfNote {
		p.rank = 1 + float64(sumOf(f.Leaks))
	}
	if f.Metrics.End() == profile.EndOOMKill {
		p.rank = math.Inf(1)
	}
	return p
}

func headline(f *report.Process) string {
	end := f.Metrics.End()
	switch {
	case len(f.Leaks) > 0 && end == profile.EndOOMKill:
		return fmt.Sprintf("%s was killed for lack of memory, and had leaked %s.", f.Name, size(sumOf(f.Leaks)))
	case len(f.Leaks) > 0 && end != "":
		return fmt.Sprintf("%s had leaked %s by its end.", f.Name, size(sumOf(f.Leaks)))
	case len(f.Leaks) > 0:
		return fmt.Sprintf("%s has leaked %s.", f.Name, size(sumOf(f.Leaks)))
	case end == profile.EndOOMKill:
		return f.Name + " was killed for lack of memory, with no leak verdict."
	case end == profile.EndExit && f.LostBytes != nil:
		return f.Name + " had lost nothing by its exit."
	case f.Leaks == nil:
		return fmt.Sprintf("%s: leaks are not known (%s).", f.Name, f.NotKnown["leaks"])
	case f.NoVerdict != nil:
		return fmt.Sprintf("%s has no leak verdict: %s.", f.Name, *f.NoVerdict)
	}
	return f.Name + " has no leak verdict."
}

// growth names the regions that have a twentieth of it or more.
func growth(f *report.Process) string {
	const least = 1 << 20
	if f.GrowthBytes == nil || *f.GrowthBytes < least {
		return ""
	}
	regions := slices.DeleteFunc(slices.Clone(f.Regions), func(r report.Region) bool { return *r.GrowthBytes < *f.GrowthBytes/20 })
	slices.SortStableFunc(regions, func(a, b report.Region) int { return cmp.Compare(*b.GrowthBytes, *a.GrowthBytes) })
	var parts []string
	for _, r := range regions {
		parts = append(parts, fmt.Sprintf("%s +%s", r.Kind, size(*r.GrowthBytes)))
	}
	text := "Growth: " + strings.Join(parts, ", ") + "."
	if f.UnexplainedBytes != nil && *f.UnexplainedBytes < *f.GrowthBytes {
		text += fmt.Sprintf(" Known stacks and types explain %.0f%% of it.", 100*(1-float64(*f.UnexplainedBytes)/float64(*f.GrowthBytes)))
	}
	return text
}
