package report

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// Detail is how much Memory says.
type Detail int

// The levels of detail.
const (
	// Lines is one line for each process.
	Lines Detail = iota
	// Regions adds its regions, and advice.
	Regions
	// Concerns is Regions, of only the processes for which there is advice.
	Concerns
)

// HasMemory reports whether the memory of any process was watched.
func (r *Recording) HasMemory() bool {
	for _, p := range r.processes {
		if p.parts[wholeMemory] != nil {
			return true
		}
	}
	return false
}

// Memory returns as text how the memory of each process has grown, the most first. A limit of 0 shows all.
func Memory(r *Recording, detail Detail, limit int) []byte {
	var text bytes.Buffer
	shown := 0
	for _, p := range r.byGrowth() {
		m := p.metrics()
		if len(m) == 0 || p.parts[wholeMemory] == nil || detail == Concerns && len(p.advice()) == 0 {
			continue
		}
		shown++
		if limit > 0 && shown > limit {
			continue
		}
		fmt.Fprintf(&text, "memory of %v: %s%s\n", p, advice.Summary(m), Ending(m.End()))
		if detail != Lines {
			writeRegions(&text, m)
			if why := advice.WhyNoVerdict(m); why != "" {
				fmt.Fprintf(&text, "  No leak verdict: %s.\n", why)
			}
			for _, sentence := range p.advice() {
				fmt.Fprintf(&text, "  %s\n", sentence)
			}
		}
	}
	if limit > 0 && shown > limit {
		fmt.Fprintf(&text, "(the memory of %d more)\n", shown-limit)
	}
	return text.Bytes()
}

func (p *process) advice() []string {
	sentences := slices.Concat(p.goroutineAdvice(), p.libraryAdvice(), advice.For(p.metrics()))
	for i := range sentences {
		sentences[i] = strings.ReplaceAll(sentences[i], "PID", strconv.Itoa(p.pid))
	}
	return sentences
}

// Ending returns what follows the summary of a process that has ended.
func Ending(end profile.End) string {
	return map[profile.End]string{
		profile.EndExit: ", until it exited", profile.EndSignal: ", until a signal ended it", profile.EndOOMKill: ", until the OOM killer ended it",
	}[end]
}

// writeRegions leaves out those that are under a hundredth of the process, and of its growth.
func writeRegions(text *bytes.Buffer, m profile.Metrics) {
	total, _ := m.Sum(profile.MemoryResident)
	growth, hasGrowth := m.Sum(profile.MemoryChange)
	for _, region := range profile.Regions() {
		resident, _ := m.Part(profile.MemoryResident, string(region))
		change, _ := m.Part(profile.MemoryChange, string(region))
		if resident <= total/100 && abs(change) <= max(abs(growth), total)/100 {
			continue
		}
		fmt.Fprintf(text, "%9s %5.1f%%  %-8s", advice.Bytes(resident), 100*resident/max(1, total), region)
		if hasGrowth {
			fmt.Fprintf(text, " %9s", advice.Change(change))
		}
		text.WriteByte('\n')
	}
	switch unexplained, known := m.Sum(profile.MemoryUnexplained); {
	case !known || growth < 1<<20:
	case unexplained >= growth:
		text.WriteString("  All of the growth is unexplained.\n")
	default:
		fmt.Fprintf(text, "  Known stacks hold %s of the growth, and %s is unexplained.\n", advice.Bytes(growth-unexplained), advice.Bytes(unexplained))
	}
}
