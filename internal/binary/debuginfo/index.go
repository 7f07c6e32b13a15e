package debuginfo

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

const (
	maxUnits      = 1 << 20
	maxUnitRanges = 1 << 20

	unitRangeBytes = 24
	// functionAlignment tells padding from a gap that may hold another unit's code.
	functionAlignment = 16
)

type unitRange struct {
	start, end uint64
	unit       int
}

// index lists the units and their code, once. It does without .debug_aranges,
// which clang leaves out and which is therefore partial in mixed programs.
func (r *reader) index() {
	d := r.data
	if d.indexed {
		return
	}
	d.indexed = true
	for offset := uint64(0); offset < d.sections[sectionInfo].Size() && r.spend(1); {
		var e encoding
		c := r.at(sectionInfo, offset)
		end := e.readLength(c)
		if len(d.units) == maxUnits {
			c.Fail(ErrTooLarge)
		}
		if c.Err() != nil {
			r.note(c.Err())
			break
		}
		d.units = append(d.units, offset)
		if u := r.loadUnit(offset); u != nil {
			r.eachRange(u, &u.root, r.addRange)
		}
		offset = end
	}
	d.units, d.ranges = slices.Clone(d.units), slices.Clone(disjoint(d.ranges))
}

func (r *reader) addRange(start, end uint64) {
	d := r.data
	unit, last := len(d.units)-1, len(d.ranges)-1
	switch {
	case last >= 0 && d.ranges[last].unit == unit && isPadding(d.ranges[last].end, start):
		d.ranges[last].end = end
	case len(d.ranges) < maxUnitRanges:
		d.ranges = append(d.ranges, unitRange{start, end, unit})
	default:
		r.note(ErrTooLarge)
	}
}

func isPadding(from, to uint64) bool { return to == from || to == from+-from%functionAlignment }

// disjoint sorts ranges and joins a unit's neighbouring ones. Code that several
// units claim, such as a C++ template's, goes to the first, as it does in linking.
func disjoint(ranges []unitRange) []unitRange {
	slices.SortFunc(ranges, func(a, b unitRange) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.unit, b.unit))
	})
	joined := ranges[:0]
	for _, r := range ranges {
		if n := len(joined); n > 0 {
			last := &joined[n-1]
			if r.end <= last.end {
				continue
			}
			if r.unit == last.unit {
				last.end = r.end
				continue
			}
			r.start = max(r.start, last.end)
		}
		joined = append(joined, r)
	}
	return joined
}

type unitGroup struct {
	unit    int
	queries []*query // By address.
}

// groupByUnit starts a query for each address, and returns the groups in the
// order of the file.
func (d *Data) groupByUnit(addresses []uint64, queries []query) []unitGroup {
	byUnit := map[int][]*query{}
	for i, address := range addresses {
		queries[i].address = address
		n := sort.Search(len(d.ranges), func(n int) bool { return d.ranges[n].end > address })
		if n < len(d.ranges) && d.ranges[n].start <= address {
			byUnit[d.ranges[n].unit] = append(byUnit[d.ranges[n].unit], &queries[i])
		}
	}
	var groups []unitGroup
	for _, unit := range slices.Sorted(maps.Keys(byUnit)) {
		groups = append(groups, unitGroup{unit, byUnit[unit]})
	}
	return groups
}

// within returns the queries for addresses from start to end.
func within(queries []*query, start, end uint64) []*query {
	if end <= queries[0].address || start > queries[len(queries)-1].address {
		return nil
	}
	queries = queries[sort.Search(len(queries), func(i int) bool { return queries[i].address >= start }):]
	n := 0
	for n < len(queries) && queries[n].address < end {
		n++
	}
	return queries[:n]
}
