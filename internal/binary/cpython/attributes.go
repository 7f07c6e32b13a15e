package cpython

import (
	"iter"
	"strings"
	"unicode"
)

// Attribute is a variable of an object, a class, a module or a running function.
type Attribute struct {
	Value uint64
	// Either name is set, or key is the address of a str.
	name string
	key  uint64
}

// NameOf returns "" unless an attribute's name is one that a program could spell out. Others may be its data.
func (r *Reader) NameOf(a Attribute) string {
	const stateAt, isInterned = 32, 3
	name := a.name
	if a.key != 0 && r.Word(a.key+stateAt)&isInterned != 0 {
		name, _ = r.Text(a.key)
	}
	return ifSpelled(name, "_")
}

// ifSpelled returns "" unless a name is short, and has only letters, digits and the characters in others.
func ifSpelled(name, others string) string {
	const maxBytes = 128
	if len(name) > maxBytes || strings.ContainsFunc(name, func(c rune) bool {
		return !strings.ContainsRune(others, c) && !unicode.IsLetter(c) && !unicode.IsDigit(c)
	}) {
		return ""
	}
	return name
}

type member struct {
	offset uint64
	name   string
}

// membersOf returns the slots of a type and its bases.
func (r *Reader) membersOf(t *Type) []member {
	const memberBytes, maxMembers, holdsObject, holdsObjectOrRaises = 40, 256, 6, 16
	for i, base := 0, t.address; !t.hasMembers && i < maxBases && base != 0; i, base = i+1, r.Word(base+baseAt) {
		for j, list := uint64(0), r.Word(base+membersAt); list != 0 && j < maxMembers; j++ {
			f, _ := r.fields(list+j*memberBytes, memberBytes)
			if f.word(0) == 0 {
				break
			}
			if holds := f.half(8); (holds == holdsObject || holds == holdsObjectOrRaises) && f.word(16) < t.Size && len(t.members) < maxMembers {
				t.members = append(t.members, member{f.word(16), r.cString(f.word(0))})
			}
		}
	}
	t.hasMembers = true
	return t.members
}

// Attributes yields those of an object. Of a function, it has the defaults and the closure, and not its globals.
func (r *Reader) Attributes(object uint64, t *Type) iter.Seq[Attribute] {
	return func(yield func(Attribute) bool) {
		members := r.membersOf(t)
		switch t.Kind {
		case Function:
			members = []member{{r.functionDefaults, "__defaults__"}, {r.functionDefaults + 8, "__kwdefaults__"}, {r.functionDefaults + 16, "__closure__"}}
		case Class, Module:
			members = nil
		}
		for _, m := range members {
			if value := r.Word(object + m.offset); value != 0 && !yield(Attribute{Value: value, name: m.name}) {
				return
			}
		}
		for key, value := range r.ownEntries(object, t) {
			if !yield(Attribute{Value: value, key: key}) {
				return
			}
		}
	}
}

// ownEntries yields what __dict__ would have. From 3.11 on an instance has no dict until that is asked for.
func (r *Reader) ownEntries(object uint64, t *Type) iter.Seq2[uint64, uint64] {
	if t.flags&hasManagedDict == 0 {
		if t.dictOffset == 0 || t.dictOffset >= t.Size {
			return r.Entries(0)
		}
		return r.Entries(r.Word(object + t.dictOffset))
	}
	var values uint64
	switch dict := r.Word(object - 24); {
	case r.Minor == 12 && dict&1 != 0:
		values = dict + 1
	case dict != 0:
		return r.Entries(dict)
	case r.Minor == 11:
		values = r.Word(object - 32)
	case r.Minor >= 13 && t.flags&hasInlineValues != 0:
		values = object + t.Size
	}
	if values == 0 {
		return r.Entries(0)
	}
	return r.entries(r.Word(t.address+r.sharedKeys), values)
}

const inModuleName = "_.-"

// ModuleName returns "" if it has none.
func (r *Reader) ModuleName(module uint64) string {
	name, _ := r.Text(r.Lookup(r.Word(module+sizeAt), "__name__"))
	return ifSpelled(name, inModuleName)
}

// Locals yields the variables of the functions that a thread is in, each with its function's name, outermost last.
func (r *Reader) Locals(state uint64) iter.Seq2[string, Attribute] {
	const maxFrames, maxLocals = 256, 256
	return func(yield func(string, Attribute) bool) {
		_, address := r.innermost(state)
		for i := 0; i < maxFrames && address != 0; i, address = i+1, r.Word(address+r.FramePrevious) {
			code := r.Word(address+r.FrameCode) &^ referenceTag
			head, err := r.livingCode(CodeID{Address: code})
			if err != nil {
				continue
			}
			function, _ := r.Text(r.nameIn(head))
			names := head.word(r.codeLocalNames)
			for j := range min(r.Length(names), maxLocals) {
				a := Attribute{Value: r.Word(address+r.frameLocals+8*j) &^ referenceTag, key: r.Word(names + r.tupleItems + 8*j)}
				if a.Value != 0 && !yield(function, a) {
					return
				}
			}
		}
	}
}
