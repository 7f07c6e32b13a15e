package debuginfo

import (
	"cmp"
	"debug/dwarf"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
)

// Unit types, DW_UT_*.
const (
	unitCompile  = 1
	unitPartial  = 3
	unitSkeleton = 4
	unitSplit    = 5
)

const languageRust = 0x1c

// unit is a compilation unit. It is valid until its reader loads another.
type unit struct {
	encoding
	offset, end uint64
	// children is the offset of the entry after root.
	children uint64
	root     entry
	base     uint64 // The address that ranges start from.
	// splitID ties a skeleton to its split unit.
	splitID uint64

	// A split unit has its addresses in the main file, where its skeleton says. Others have neither.
	main         *reader
	skeleton     *unit
	contribution contribution
}

// entry is a debugging information entry.
type entry struct {
	tag        dwarf.Tag // 0 ends a list of children.
	children   bool
	attributes [slotCount]attribute
}

// loadUnit returns nil for a unit that is corrupt or holds only types.
func (r *reader) loadUnit(offset uint64) *unit { return r.loadUnitWith(offset, 0) }

// loadUnitWith is told where the unit's part of the abbreviations begins.
func (r *reader) loadUnitWith(offset, abbrevsBase uint64) *unit {
	c := r.at(sectionInfo, offset)
	u := &unit{offset: offset}
	u.end = u.readLength(c)
	var (
		kind    uint8 = unitCompile
		size    uint8
		abbrevs uint64
	)
	if u.version == 5 {
		kind, size, abbrevs = c.U8(), c.U8(), c.Uint(u.offsetSize)
	} else {
		abbrevs, size = c.Uint(u.offsetSize), c.U8()
	}
	switch kind {
	case unitCompile, unitPartial:
	case unitSkeleton, unitSplit:
		u.splitID = c.U64()
	default:
		return nil
	}
	if size != addressSize {
		c.Fail(ErrCorrupt)
	}
	if c.Err() != nil || !r.loadAbbrevs(abbrevsBase+abbrevs) || !r.readEntry(c, u, &u.root) {
		r.note(c.Err())
		return nil
	}
	u.children, u.splitID = c.Pos(), cmp.Or(u.splitID, u.root.attributes[slotSplitID].value)
	u.base, _ = r.address(u, u.root.attributes[slotLowPC])
	return u
}

func (r *reader) readEntry(c *cursor.Cursor, u *unit, e *entry) bool {
	code := c.ULEB()
	if code == 0 {
		e.tag, e.children = 0, false
		return r.spend(1) && c.Err() == nil
	}
	if code >= uint64(len(r.abbrevs.byCode)) || r.abbrevs.byCode[code].tag == 0 {
		c.Fail(ErrCorrupt)
		return false
	}
	a := &r.abbrevs.byCode[code]
	*e = entry{tag: a.tag, children: a.children}
	for _, f := range r.abbrevs.fields[a.from:a.to] {
		e.attributes[f.slot] = u.read(c, f)
	}
	return r.spend(1+int(a.to-a.from)) && c.Err() == nil
}

// address returns false if the attribute is not an address.
func (r *reader) address(u *unit, a attribute) (uint64, bool) {
	switch a.form {
	case formAddr:
		return a.value, true
	case formAddrx, formAddrx1, formAddrx2, formAddrx3, formAddrx4, formGNUAddrIndex:
		return r.indexedAddress(u, a.value), true
	default:
		return 0, false
	}
}

func (r *reader) indexedAddress(u *unit, index uint64) uint64 {
	if u.main != nil {
		r, u = u.main, u.skeleton
	}
	return r.at(sectionAddr, u.root.attributes[slotAddrBase].value+addressSize*index).U64()
}

// Kinds of range list entry, DW_RLE_*.
const (
	rangeEndOfList = iota
	rangeBaseIndex
	rangeIndexes
	rangeIndexLength
	rangeOffsets
	rangeBase
	rangeAddresses
	rangeAddressLength
)

// eachRange visits the code that an entry covers and that the linker kept.
func (r *reader) eachRange(u *unit, e *entry, visit func(start, end uint64)) {
	kept := func(start, end uint64) {
		if start >= r.data.textStart && start < end && end <= r.data.textEnd {
			visit(start, end)
		}
	}
	switch list := e.attributes[slotRanges]; {
	case list.form == 0:
		if low, ok := r.address(u, e.attributes[slotLowPC]); ok {
			high, ok := r.address(u, e.attributes[slotHighPC])
			if !ok {
				high = low + e.attributes[slotHighPC].value
			}
			kept(low, high)
		}
	case u.version < 5:
		from, offset := r, list.value
		if u.main != nil {
			from, offset = u.main, offset+u.skeleton.root.attributes[slotSplitRangesBase].value
		}
		c, base := from.at(sectionRanges, offset), u.base
		for r.spend(1) {
			start, end := c.U64(), c.U64()
			if start == 0 && end == 0 {
				break
			}
			if start == 1<<64-1 {
				base = end
			} else if base == u.base || base >= r.data.textStart {
				kept(base+start, base+end)
			}
		}
	case list.form == formRnglistx:
		table := u.root.attributes[slotRangeListsBase].value
		r.eachListed(u, table+r.at(sectionRangeLists, table+u.offsetSize*list.value).Uint(u.offsetSize), kept)
	default:
		r.eachListed(u, u.contribution[sectionRangeLists]+list.value, kept)
	}
}

func (r *reader) eachListed(u *unit, offset uint64, visit func(start, end uint64)) {
	c, base := r.at(sectionRangeLists, offset), u.base
	for r.spend(1) {
		switch c.U8() {
		case rangeEndOfList:
			return
		case rangeBaseIndex:
			base = r.indexedAddress(u, c.ULEB())
		case rangeBase:
			base = c.U64()
		case rangeIndexes:
			visit(r.indexedAddress(u, c.ULEB()), r.indexedAddress(u, c.ULEB()))
		case rangeIndexLength:
			start := r.indexedAddress(u, c.ULEB())
			visit(start, start+c.ULEB())
		case rangeOffsets:
			// Offsets from dropped code could land on other code.
			if start, end := c.ULEB(), c.ULEB(); base >= r.data.textStart || base == u.base {
				visit(base+start, base+end)
			}
		case rangeAddresses:
			visit(c.U64(), c.U64())
		case rangeAddressLength:
			start := c.U64()
			visit(start, start+c.ULEB())
		default:
			r.note(ErrCorrupt)
			return
		}
	}
}
