package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// libraryAdvice names the stripped libraries whose mappings leak. Those may be the arenas of an
// allocator that could not be found, whose stacks would otherwise be taken for the leak's own.
func (p *process) libraryAdvice() (sentences []string) {
	leaked := map[string]int64{}
	for key, bytes := range p.state(profile.HeapMmap.Space(profile.Leaked).Name) {
		lines := linesOf(&pprof.Sample{Location: key.stack.locations})
		if len(lines) < 2 || lines[len(lines)-1].Function.Name != profile.RegionMapped.Frame() {
			continue
		}
		if file, _, unnamed := strings.Cut(lines[0].Function.Name, "+0x"); unnamed && strings.Contains(file, ".so") {
			leaked[file] += bytes
		}
	}
	for _, library := range slices.Sorted(maps.Keys(leaked)) {
		sentences = append(sentences, fmt.Sprintf("The library %s owns %s of leaking mappings, and is stripped. If it has an allocator of its own, "+
			"they are its arenas, and their stack shows only who needed the next one. "+
			"With a build that keeps its symbols, --discover (heap.discover) finds the line that leaks.", library, advice.Bytes(float64(leaked[library]))))
	}
	return sentences
}
