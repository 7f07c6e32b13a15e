package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// maxPiles is how many go statements of one process get advice.
const maxPiles = 3

// ofGoroutines adds up the last samples of a type that are of goroutines, by their stacks.
func (p *process) ofGoroutines(t profile.Type) map[*stack]int64 {
	sums := map[*stack]int64{}
	for key, value := range p.state(t.Name) {
		if lines := linesOf(&pprof.Sample{Location: key.stack.locations}); len(lines) > 1 && lines[len(lines)-1].Function.Name == profile.GoroutinesFrame {
			sums[key.stack] += value
		}
	}
	return sums
}

// leakedGoroutines returns how many have a leak verdict, by their stacks.
func (p *process) leakedGoroutines() map[*stack]int64 {
	return p.ofGoroutines(profile.HeapUser.Objects(profile.Leaked))
}

// goroutineAdvice tells of the go statements whose goroutines pile up, the largest first.
func (p *process) goroutineAdvice() (sentences []string) {
	counts, bytes := p.leakedGoroutines(), p.ofGoroutines(profile.HeapUser.Space(profile.Leaked))
	stacks := slices.SortedFunc(maps.Keys(counts), func(a, b *stack) int { return cmp.Or(cmp.Compare(bytes[b], bytes[a]), cmp.Compare(a.id, b.id)) })
	for _, s := range stacks[:min(len(stacks), maxPiles)] {
		statement := linesOf(&pprof.Sample{Location: s.locations})[0]
		sentences = append(sentences, advice.Goroutines(counts[s], bytes[s], strings.Replace(describe(statement), "  ", " at ", 1)))
	}
	return sentences
}
