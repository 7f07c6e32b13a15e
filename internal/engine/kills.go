package engine

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// The log has so many stacks of a process, and so many frames of each.
const loggedStacks, loggedFrames = 3, 6

// logKills reports the processes that the OOM killer ended. Whoever is called out for that may
// have the log, and no profile.
func logKills(log *zap.Logger, snapshot *profile.Snapshot) {
	for i := range snapshot.Processes {
		if p := &snapshot.Processes[i]; p.Metrics.End() == profile.EndOOMKill {
			log.Warn("The kernel killed a process for lack of memory (OOM kill)",
				zap.Int("pid", p.PID), zap.String("service", p.ServiceName), zap.String("memory", advice.Summary(p.Metrics)),
				zap.Strings("largest_regions", largestRegions(p.Metrics)), zap.Strings("largest_stacks", largestStacks(p)))
		}
	}
}

func largestRegions(metrics profile.Metrics) (regions []string) {
	total, _ := metrics.Sum(profile.MemoryResident)
	for _, m := range slices.SortedFunc(slices.Values(metrics), func(a, b profile.Metric) int { return cmp.Compare(b.Int, a.Int) }) {
		if m.Name == profile.MemoryResident && float64(m.Int) >= total/20 {
			regions = append(regions, m.Part+" "+advice.Bytes(float64(m.Int)))
		}
	}
	return regions
}

// largestStacks takes them from the profiles of what the process held.
func largestStacks(p *profile.Process) (stacks []string) {
	// A stack can be in several of those, and counts with its largest figure.
	largest := map[string]int64{}
	for _, typed := range p.Profiles {
		if t := typed.Type; t != profile.Resident() && t != profile.HeapUser.Space(profile.InUse) && t != profile.HeapUser.Space(profile.Leaked) {
			continue
		}
		sums := map[string]int64{}
		for _, s := range typed.Samples {
			sums[leafFirst(s.Stack)] += s.Value
		}
		for frames, bytes := range sums {
			largest[frames] = max(largest[frames], bytes)
		}
	}
	delete(largest, "")
	order := slices.SortedFunc(maps.Keys(largest), func(a, b string) int { return cmp.Or(cmp.Compare(largest[b], largest[a]), cmp.Compare(a, b)) })
	for _, frames := range order[:min(len(order), loggedStacks)] {
		stacks = append(stacks, advice.Bytes(float64(largest[frames]))+" in "+frames)
	}
	return stacks
}

// leafFirst leaves out the frames that are no code, such as a region's.
func leafFirst(stack []*profile.Frame) string {
	var places []string
	for _, frame := range stack {
		for _, line := range frame.Lines {
			switch {
			case frame.Kind == "" || len(places) == loggedFrames:
			case line.Line > 0:
				places = append(places, fmt.Sprintf("%s (%s:%d)", line.Function, path.Base(line.File), line.Line))
			default:
				places = append(places, line.Function)
			}
		}
	}
	return strings.Join(places, " < ")
}
