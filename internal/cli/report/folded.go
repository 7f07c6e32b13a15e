package report

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// Folded returns a line for each stack of a Recording's profile: the service and the
// functions from the root on, with semicolons between them, then a space and the value.
func Folded(p *pprof.Profile) []byte {
	values := map[string]int64{}
	for _, sample := range p.Sample {
		names := slices.Clone(sample.Label[otlp.ServiceName])
		for _, line := range slices.Backward(linesOf(sample)) {
			names = append(names, line.Function.Name)
		}
		for i, name := range names {
			names[i] = strings.ReplaceAll(name, ";", `\x3b`)
		}
		values[strings.Join(names, ";")] += sample.Value[0]
	}
	var text bytes.Buffer
	for _, stack := range slices.Sorted(maps.Keys(values)) {
		if values[stack] != 0 {
			fmt.Fprintf(&text, "%s %d\n", stack, values[stack])
		}
	}
	return text.Bytes()
}
