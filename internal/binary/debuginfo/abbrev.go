package debuginfo

import "debug/dwarf"

// maxAbbrevFields bounds the codes and attributes of one abbreviation table.
const maxAbbrevFields = 1 << 18

// slot is the place in an entry of an attribute that matters here.
type slot uint8

const (
	slotIgnored slot = iota
	slotName
	slotLinkageName
	slotOrigin
	slotLowPC
	slotHighPC
	slotRanges
	slotCallFile
	slotCallLine
	slotLines
	slotDirectory
	slotLanguage
	slotStrOffsetsBase
	slotAddrBase
	slotRangeListsBase
	slotSplitName
	slotSplitID
	slotSplitRangesBase
	slotCount
)

const (
	attrMIPSLinkageName dwarf.Attr = 0x2007
	attrGNUSplitName    dwarf.Attr = 0x2130
	attrGNUSplitID      dwarf.Attr = 0x2131
	attrGNURangesBase   dwarf.Attr = 0x2132
	attrGNUAddrBase     dwarf.Attr = 0x2133
)

func slotOf(attribute dwarf.Attr) slot {
	switch attribute {
	case dwarf.AttrName:
		return slotName
	case dwarf.AttrLinkageName, attrMIPSLinkageName:
		return slotLinkageName
	case dwarf.AttrAbstractOrigin, dwarf.AttrSpecification:
		return slotOrigin
	case dwarf.AttrLowpc:
		return slotLowPC
	case dwarf.AttrHighpc:
		return slotHighPC
	case dwarf.AttrRanges:
		return slotRanges
	case dwarf.AttrCallFile:
		return slotCallFile
	case dwarf.AttrCallLine:
		return slotCallLine
	case dwarf.AttrStmtList:
		return slotLines
	case dwarf.AttrCompDir:
		return slotDirectory
	case dwarf.AttrLanguage:
		return slotLanguage
	case dwarf.AttrStrOffsetsBase:
		return slotStrOffsetsBase
	case dwarf.AttrAddrBase, attrGNUAddrBase:
		return slotAddrBase
	case dwarf.AttrRnglistsBase:
		return slotRangeListsBase
	case dwarf.AttrDwoName, attrGNUSplitName:
		return slotSplitName
	case attrGNUSplitID:
		return slotSplitID
	case attrGNURangesBase:
		return slotSplitRangesBase
	default:
		return slotIgnored
	}
}

type field struct {
	slot     slot
	form     form
	constant int64 // For formImplicitConst.
}

type abbrev struct {
	tag      dwarf.Tag // 0 for a code that is not defined.
	children bool
	from, to uint32 // In the table's fields.
}

// abbrevTable is the table of the unit being read. Its memory is reused.
type abbrevTable struct {
	loaded bool
	offset uint64
	byCode []abbrev
	fields []field
}

func (r *reader) loadAbbrevs(offset uint64) bool {
	t := &r.abbrevs
	if t.loaded && t.offset == offset {
		return true
	}
	*t = abbrevTable{offset: offset, byCode: t.byCode[:0], fields: t.fields[:0]}
	c := r.at(sectionAbbrev, offset)
	for count := 0; ; count++ {
		code := c.ULEB()
		if code == 0 {
			break
		}
		a := abbrev{tag: dwarf.Tag(c.ULEB()), children: c.U8() != 0, from: uint32(len(t.fields))}
		for len(t.fields) < maxAbbrevFields {
			f := field{slot: slotOf(dwarf.Attr(c.ULEB())), form: form(c.ULEB())}
			if f.form == 0 {
				break
			}
			if f.form == formImplicitConst {
				f.constant = c.SLEB()
			}
			t.fields = append(t.fields, f)
		}
		a.to = uint32(len(t.fields))
		if max(code, uint64(a.to), uint64(count)) >= maxAbbrevFields {
			c.Fail(ErrTooLarge)
			break
		}
		for uint64(len(t.byCode)) <= code {
			t.byCode = append(t.byCode, abbrev{})
		}
		t.byCode[code] = a
		r.steps++
	}
	r.note(c.Err())
	t.loaded = r.spend(len(t.fields)+len(t.byCode)) && c.Err() == nil
	return t.loaded
}
