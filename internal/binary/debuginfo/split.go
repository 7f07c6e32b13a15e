package debuginfo

import (
	"errors"
	"path"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/inflate"
)

// With -gsplit-dwarf a program keeps a skeleton of each unit, with its lines and addresses. The functions and
// inlined calls are in a .dwo file for each unit, or in one package of those, the .dwp file.

// ErrNoSplitFile means that some addresses have lines, but lack the calls that were inlined there.
var ErrNoSplitFile = errors.New("a .dwo or .dwp file was not found")

// SplitFiles offers to use each file that may be the .dwo of that path, or the program's .dwp if the
// path is empty, until use returns true. It closes them afterwards.
type SplitFiles func(path string, use func(*elffile.File) bool)

// contribution is where one unit's part of each section begins. All are 0 in a .dwo file.
type contribution [sectionCount]uint64

// findSplitScopes is findScopes for a skeleton. It returns false if its unit is nowhere.
func (r *reader) findSplitScopes(skeleton *unit, queries []*query, files SplitFiles) (found bool) {
	hasPackage := false
	if !r.lacksPackage {
		files("", func(f *elffile.File) bool {
			at, isThere := inPackage(f, skeleton.splitID)
			hasPackage, found = true, isThere && r.findScopesIn(f, at, skeleton, queries)
			return found
		})
	}
	if r.lacksPackage = !hasPackage; found {
		return true
	}
	name := r.textNow(skeleton, slotSplitName)
	if !path.IsAbs(name) {
		name = path.Join(r.textNow(skeleton, slotDirectory), name)
	}
	if name != "" {
		files(name, func(f *elffile.File) bool {
			found = r.findScopesIn(f, contribution{}, skeleton, queries)
			return found
		})
	}
	return found
}

// findScopesIn reads the names at once, since a batch may have more of these files than can stay open.
func (r *reader) findScopesIn(f *elffile.File, at contribution, skeleton *unit, queries []*query) bool {
	// Opening a file takes about as long as this many steps.
	const fileSteps = 1 << 12
	d := &Data{textStart: r.data.textStart, textEnd: r.data.textEnd}
	for id, name := range sectionNames() {
		d.sections[id] = inflate.OpenSection(f, name+".dwo")
	}
	own := newBatch()
	own.steps, own.kept = r.steps+fileSteps, r.kept
	split := own.reader(d)
	u := split.loadSplitUnit(at, skeleton.splitID)
	if u != nil {
		u.base, u.main, u.skeleton = skeleton.base, r, skeleton
		split.findScopes(u, queries)
		own.readTexts()
		r.note(own.err)
	}
	r.steps, r.kept = own.steps, own.kept
	return u != nil
}

// loadSplitUnit passes over units of types, and those of other skeletons.
func (r *reader) loadSplitUnit(at contribution, id uint64) *unit {
	for offset := at[sectionInfo]; offset < r.data.sections[sectionInfo].Size() && r.spend(1); {
		var e encoding
		c := r.at(sectionInfo, offset)
		end := e.readLength(c)
		if c.Err() != nil {
			break
		}
		if u := r.loadUnitWith(offset, at[sectionAbbrev]); u != nil && u.splitID == id {
			// These tables have headers from DWARF 5 on, and no attribute says where those end.
			var stringsHeader, rangesHeader uint64
			if u.version == 5 {
				stringsHeader, rangesHeader = 2*u.offsetSize, 2*u.offsetSize+4
			}
			u.root.attributes[slotStrOffsetsBase].value = at[sectionStrOffsets] + stringsHeader
			u.root.attributes[slotRangeListsBase].value = at[sectionRangeLists] + rangesHeader
			u.contribution = at
			return u
		}
		offset = end
	}
	return nil
}

// inPackage looks a unit up in the hash table of a .dwp file, as in section 7.3.5 of DWARF 5. Version 2 is that of DWARF 4.
func inPackage(f *elffile.File, id uint64) (at contribution, found bool) {
	const header, maxColumns, maxProbes = 16, 16, 1 << 10
	index := inflate.OpenSection(f, ".debug_cu_index")
	c := cursor.New(index.Open(), index.Size(), 256)
	version, columns, units, slots := c.U32()&0xffff, uint64(c.U32()), uint64(c.U32()), uint64(c.U32())
	if slots == 0 || columns > maxColumns {
		return at, false
	}
	wordAt := func(offset uint64) uint64 {
		c.MoveTo(offset)
		return uint64(c.U32())
	}
	sections := map[uint64]sectionID{1: sectionInfo, 3: sectionAbbrev, 6: sectionStrOffsets}
	if version == 5 {
		sections[8] = sectionRangeLists
	}
	mask, table := slots-1, header+12*slots
	for slot, probes := id&mask, 0; probes < maxProbes; slot, probes = (slot+(id>>32&mask|1))&mask, probes+1 {
		row := wordAt(header + 8*slots + 4*slot)
		if row == 0 || row > units {
			break
		}
		if c.MoveTo(header + 8*slot); c.U64() != id {
			continue
		}
		for column := range columns {
			if section, isRead := sections[wordAt(table+4*column)]; isRead {
				at[section] = wordAt(table + 4*(row*columns+column))
			}
		}
		return at, c.Err() == nil
	}
	return at, false
}
