//go:build linux

package inspect

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// jsonVersion rises only if a field changes its meaning. docs/inspect.md describes them.
const jsonVersion = 1

// In all of these, a value that is not known is null.
type (
	jsonResult struct {
		Version   int          `json:"version"`
		PID       int          `json:"pid"`
		Regions   []jsonRegion `json:"regions"`
		Heaps     []jsonHeap   `json:"heaps"`
		LostBytes *int64       `json:"lost_bytes"`
		Groups    []jsonGroup  `json:"groups"`
		Passes    int          `json:"passes"`
		Notes     []string     `json:"notes"`
	}
	jsonRegion struct {
		Kind  profile.Region `json:"kind"`
		Bytes int64          `json:"bytes"`
	}
	jsonHeap struct {
		Allocator         string `json:"allocator"`
		LiveBlocks        int64  `json:"live_blocks"`
		LiveBytes         int64  `json:"live_bytes"`
		FreeBytes         int64  `json:"free_bytes"`
		CachedBytes       int64  `json:"cached_bytes"`
		ResidentFreeBytes int64  `json:"resident_free_bytes"`
		TornBytes         int64  `json:"torn_bytes"`
	}
	jsonGroup struct {
		Type   string     `json:"type"`
		Blocks int64      `json:"blocks"`
		Bytes  int64      `json:"bytes"`
		State  scan.State `json:"state"`
		Holder *string    `json:"holder"`
		Path   []string   `json:"path"`
	}
)

// merged has one group for each state, type and holder, with the path of its largest part.
func merged(groups []scan.Group) (all []scan.Group) {
	places := map[[3]string]int{}
	for _, g := range groups {
		key := [3]string{string(g.State), g.Type, g.Holder}
		if i, known := places[key]; known {
			all[i].Blocks, all[i].Bytes = all[i].Blocks+g.Blocks, all[i].Bytes+g.Bytes
		} else {
			places[key], all = len(all), append(all, g)
		}
	}
	slices.SortStableFunc(all, func(a, b scan.Group) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return all
}

// JSON returns all of a result.
func JSON(r *scan.Result) ([]byte, error) {
	out := jsonResult{
		Version: jsonVersion, PID: r.PID, Regions: append([]jsonRegion{}, byRegion(r.Regions)...), Heaps: []jsonHeap{}, Groups: []jsonGroup{},
		Passes: r.Passes, Notes: append([]string{}, r.Notes...),
	}
	if _, bytes := r.Sum(scan.Lost); r.KnowsLost {
		out.LostBytes = &bytes
	}
	groups := slices.Clone(r.Groups)
	for allocator, h := range r.Heaps[:walk.Unknown] {
		if name := walk.Allocator(allocator).String(); h != (scan.Heap{}) {
			out.Heaps = append(out.Heaps, jsonHeap{name, h.LiveBlocks, h.LiveBytes, h.FreeBytes, h.CachedBytes, h.ResidentFreeBytes, h.TornBytes})
			groups = append(groups, scan.Group{State: "free", Type: "free space of " + name, Blocks: h.FreeBlocks, Bytes: h.FreeBytes})
		}
	}
	for _, g := range merged(groups) {
		group := jsonGroup{Type: g.Type, Blocks: g.Blocks, Bytes: g.Bytes, State: g.State, Path: append([]string{}, g.Path...)}
		if g.Holder != "" {
			group.Holder = &g.Holder
		}
		out.Groups = append(out.Groups, group)
	}
	text, err := json.MarshalIndent(out, "", "  ")
	return append(text, '\n'), err
}
