//go:build linux

// Package inspect writes the result of a scan of a heap.
package inspect

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// groupsPerHolder is how many of a holder's groups are shown, if there is a limit.
const groupsPerHolder = 4

type text struct {
	bytes.Buffer
	result *scan.Result
	limit  int
	// live is all bytes that shares are of.
	live int64
}

// Text returns the regions, the lost blocks and the largest holders. A limit of 0 shows all.
func Text(r *scan.Result, limit int) []byte {
	t := &text{result: r, limit: limit}
	for _, g := range r.Groups {
		t.live += g.Bytes
	}
	t.regions()
	if r.IsWalked() {
		t.lost()
		t.held()
		t.unknown()
	}
	for _, note := range r.Notes {
		t.line("")
		t.line("%s", note)
	}
	return t.Bytes()
}

// line escapes what the target has named.
func (t *text) line(format string, args ...any) {
	t.WriteString(report.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func size(bytes int64) string { return advice.Bytes(float64(bytes)) }

func share(bytes, of int64) string {
	return fmt.Sprintf("%9s %5.1f%%", size(bytes), 100*float64(bytes)/float64(max(of, 1)))
}

// byRegion returns those that have anything, the largest first.
func byRegion(sizes region.Sizes) (regions []jsonRegion) {
	sums := map[profile.Region]int64{}
	for kind, bytes := range sizes {
		sums[region.Kind(kind).Region()] += bytes
	}
	for _, r := range profile.Regions() {
		if sums[r] > 0 {
			regions = append(regions, jsonRegion{r, sums[r]})
		}
	}
	slices.SortStableFunc(regions, func(a, b jsonRegion) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return regions
}

func (t *text) regions() {
	r := t.result
	t.line("Memory of pid %d: %s resident", r.PID, size(r.Regions.Total()))
	for _, part := range byRegion(r.Regions) {
		t.line("%s  %s", share(part.Bytes, r.Regions.Total()), part.Kind)
	}
	for allocator, h := range r.Heaps[:walk.Unknown] {
		if h != (scan.Heap{}) {
			t.line("The heap of %v has %s live in %s. %s is free but still resident, which is %.0f%% of it.", walk.Allocator(allocator), size(h.LiveBytes),
				report.Plural(h.LiveBlocks, "block"), size(h.ResidentFreeBytes), 100*float64(h.ResidentFreeBytes)/float64(max(1, h.LiveBytes+h.ResidentFreeBytes)))
		}
	}
}

func (t *text) groupsOf(state scan.State) []scan.Group {
	return slices.DeleteFunc(slices.Clone(t.result.Groups), func(g scan.Group) bool { return g.State != state })
}

// rows shows the first groups, and sums up the rest.
func (t *text) rows(groups []scan.Group, limit int, indent string, describe func(*scan.Group) string) {
	for i := range groups {
		if i == limit && limit > 0 {
			var rest int64
			for _, g := range groups[i:] {
				rest += g.Bytes
			}
			t.line("%s  %s(%d more)", share(rest, t.live), indent, len(groups)-i)
			return
		}
		t.line("%s  %s%d × %s", share(groups[i].Bytes, t.live), indent, groups[i].Blocks, describe(&groups[i]))
	}
}

// chain folds the middle of a long path.
func chain(path []string) string {
	const ends = 2
	if len(path) > 2*ends+1 {
		path = slices.Concat(path[:ends], []string{fmt.Sprintf("(%d more)", len(path)-2*ends)}, path[len(path)-ends:])
	}
	return strings.Join(path, " > ")
}

func (t *text) lost() {
	t.line("")
	switch blocks, bytes := t.result.Sum(scan.Lost); {
	case !t.result.KnowsLost:
		t.line("Lost: could not tell.")
	case blocks == 0:
		t.line("Lost: nothing.")
	default:
		t.line("Lost: %s in %s, to which nothing points but other lost blocks", size(bytes), report.Plural(blocks, "block"))
	}
	t.rows(t.groupsOf(scan.Lost), t.limit, "", func(g *scan.Group) string {
		if len(g.Path) == 0 {
			return g.Type
		}
		return g.Type + ", under " + chain(g.Path)
	})
}

func (t *text) held() {
	blocks, bytes := t.result.Sum(scan.Held)
	if blocks == 0 {
		return
	}
	t.line("")
	t.line("Held: %s in %s", size(bytes), report.Plural(blocks, "block"))
	groups, sums := map[string][]scan.Group{}, map[string]int64{}
	for _, g := range t.groupsOf(scan.Held) {
		groups[g.Root], sums[g.Root] = append(groups[g.Root], g), sums[g.Root]+g.Bytes
	}
	roots := slices.SortedFunc(maps.Keys(sums), func(a, b string) int { return cmp.Or(cmp.Compare(sums[b], sums[a]), cmp.Compare(a, b)) })
	for i, root := range roots {
		if t.limit > 0 && (i == t.limit || sums[root] < t.live/1000) {
			t.line("%s  (%s)", share(bytes, t.live), report.Plural(int64(len(roots)-i), "other holder"))
			return
		}
		t.line("%s  %s", share(sums[root], t.live), root)
		bytes -= sums[root]
		t.rows(groups[root], min(t.limit, groupsPerHolder), "    ", func(g *scan.Group) string {
			if len(g.Path) == 1 && g.Path[0] == root {
				return g.Type
			}
			return g.Type + ", by " + chain(g.Path)
		})
	}
}

func (t *text) unknown() {
	blocks, bytes := t.result.Sum(scan.Unknown)
	if blocks == 0 {
		return
	}
	t.line("")
	why := ""
	if t.result.KnowsLost {
		why = ", which were changing during the scan or may be no blocks"
	}
	t.line("Not known: %s in %s%s", size(bytes), report.Plural(blocks, "block"), why)
	if bytes >= t.live/100 || t.limit == 0 {
		t.rows(merged(t.groupsOf(scan.Unknown)), t.limit, "", func(g *scan.Group) string { return g.Type })
	}
}
