package fields

import (
	"debug/dwarf"
	"strings"
)

// maxSteps bounds the entries that one question looks at, since types can refer to themselves.
const maxSteps = 256

// member is a field, or a base class if it has no name.
type member struct {
	name         string
	offset, size uint64
	of           Type
}

func (t *Types) entry(of Type) *dwarf.Entry {
	if of == 0 {
		return nil
	}
	r := t.data.Reader()
	r.Seek(dwarf.Offset(of))
	e, _ := r.Next()
	return e
}

func reference(e *dwarf.Entry, attribute dwarf.Attr) Type {
	offset, _ := e.Val(attribute).(dwarf.Offset)
	return Type(offset)
}

// resolve skips what only names or qualifies a type, and what only declares one. The entry is nil if that leads nowhere.
func (t *Types) resolve(of Type) (Type, *dwarf.Entry) {
	for range maxSteps {
		e := t.entry(of)
		switch {
		case e == nil:
			return 0, nil
		case e.Tag == dwarf.TagVariable && reference(e, dwarf.AttrType) == 0:
			of = max(reference(e, dwarf.AttrSpecification), reference(e, dwarf.AttrAbstractOrigin))
		case e.Tag == dwarf.TagVariable, e.Tag == dwarf.TagTypedef, e.Tag == dwarf.TagConstType, e.Tag == dwarf.TagVolatileType,
			e.Tag == dwarf.TagAtomicType, e.Tag == dwarf.TagRestrictType:
			of = reference(e, dwarf.AttrType)
		case t.definitions[t.names[of]] != 0 && e.Val(dwarf.AttrDeclaration) != nil:
			of = t.definitions[t.names[of]]
		default:
			return of, e
		}
	}
	return 0, nil
}

func isPointer(e *dwarf.Entry) bool {
	return e.Tag == dwarf.TagPointerType || e.Tag == dwarf.TagReferenceType || e.Tag == dwarf.TagRvalueReferenceType
}

// sizeOf is 0 for an array, whose size does not matter here, and for what is not known.
func (t *Types) sizeOf(of Type) uint64 {
	_, e := t.resolve(of)
	if e == nil {
		return 0
	} else if isPointer(e) {
		return 8
	}
	size, _ := e.Val(dwarf.AttrByteSize).(int64)
	return uint64(max(size, 0))
}

func (t *Types) membersOf(of Type) []member {
	members, known := t.members[of]
	if known {
		return members
	}
	r := t.data.Reader()
	r.Seek(dwarf.Offset(of))
	for e, _ := r.Next(); e != nil && (e.Offset != dwarf.Offset(of) || e.Children); {
		if e, _ = r.Next(); e == nil || e.Tag == 0 {
			break
		}
		if offset, ok := e.Val(dwarf.AttrDataMemberLoc).(int64); ok && (e.Tag == dwarf.TagMember || e.Tag == dwarf.TagInheritance) {
			name, _ := e.Val(dwarf.AttrName).(string)
			members = append(members, member{name, uint64(offset), t.sizeOf(reference(e, dwarf.AttrType)), reference(e, dwarf.AttrType)})
		}
		r.SkipChildren()
	}
	t.members[of] = members
	return members
}

// Follow returns the field at an offset in a row of values of a type, as "index.buckets", and the type that
// it points to. Either may be unknown. The fields of the standard libraries' types are not named.
func (t *Types) Follow(of Type, offset uint64) (field string, pointee Type) {
	var names []string
	isNamed := true
	for range maxSteps {
		var e *dwarf.Entry
		if of, e = t.resolve(of); e == nil {
			break
		}
		if size := t.sizeOf(of); size > 0 {
			offset %= size
		}
		if isPointer(e) {
			pointee, _ = t.resolve(reference(e, dwarf.AttrType))
			break
		}
		if e.Tag == dwarf.TagArrayType {
			of = reference(e, dwarf.AttrType)
			continue
		}
		m := t.memberAt(of, offset)
		if isNamed = isNamed && !isStandard(t.names[of]); isNamed && m.name != "" {
			names = append(names, m.name)
		}
		of, offset = m.of, offset-m.offset
	}
	// What a standard container points to is a node, whose type does not say what follows it.
	if isStandard(t.names[pointee]) && t.sizeOf(pointee) != 8 {
		pointee = 0
	}
	return strings.Join(names, "."), pointee
}

// memberAt passes over those that are too small for a pointer, as empty base classes are.
func (t *Types) memberAt(of Type, offset uint64) (found member) {
	for _, m := range t.membersOf(of) {
		if m.offset <= offset && (m.size == 0 || m.size >= 8 && offset-m.offset < m.size) && m.offset >= found.offset {
			found = m
		}
	}
	return found
}
