//go:build linux

package inspect

import (
	"fmt"
	"slices"

	pprof "github.com/google/pprof/profile"

	"github.com/ebpfprof/ebpfprof/internal/cli/page"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
)

// HTML returns a page with the text, and a flame graph of the paths to the blocks of each state, the largest first.
func HTML(r *scan.Result, limit int) ([]byte, error) {
	p := page.Page{Title: fmt.Sprintf("The heap of pid %d", r.PID), Text: string(Text(r, limit))}
	states := []scan.State{scan.Held, scan.Lost, scan.Unknown}
	bytesOf := func(s scan.State) int64 { _, bytes := r.Sum(s); return bytes }
	slices.SortStableFunc(states, func(a, b scan.State) int { return int(bytesOf(b) - bytesOf(a)) })
	for _, state := range states {
		if blocks, bytes := r.Sum(state); bytes > 0 {
			caption := fmt.Sprintf("%s in %s. Each frame points to those beneath it, and the lowest is the type of the blocks.", size(bytes), report.Plural(blocks, "block"))
			p.Graphs = append(p.Graphs, page.Graph{Profile: paths(r.Groups, state), Caption: caption})
		}
	}
	return p.HTML()
}

func paths(groups []scan.Group, state scan.State) *pprof.Profile {
	p := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: string(state) + "_space", Unit: "bytes"}}}
	frames := map[string]*pprof.Location{}
	for _, g := range groups {
		if g.State != state {
			continue
		}
		sample := &pprof.Sample{Value: []int64{g.Bytes}}
		for _, name := range slices.Backward(append(slices.Clip(g.Path), g.Type)) {
			if frames[name] == nil {
				function := &pprof.Function{ID: uint64(len(frames) + 1), Name: report.Printable(name)}
				frames[name] = &pprof.Location{ID: function.ID, Line: []pprof.Line{{Function: function}}}
				p.Function, p.Location = append(p.Function, function), append(p.Location, frames[name])
			}
			sample.Location = append(sample.Location, frames[name])
		}
		p.Sample = append(p.Sample, sample)
	}
	return p
}
