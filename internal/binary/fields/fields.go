// Package fields reads from DWARF which field of a variable or an object lies at an offset, and what it points to.
package fields

import (
	"context"
	"debug/dwarf"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/inflate"
)

// Type is one in a Types. The zero value is not known.
type Type dwarf.Offset

// Types is those of one file. It holds the sections in memory, and is not safe for concurrent use.
type Types struct {
	data      *dwarf.Data
	addresses []byte
	// variables is by address, and threadLocals by offset.
	variables, threadLocals map[uint64]Type
	// names has the whole name of each struct or class, and definitions one that has its members.
	names       map[Type]string
	definitions map[string]Type
	members     map[Type][]member
}

var sectionNames = []string{"info", "abbrev", "str", "str_offsets", "line_str", "addr", "rnglists"}

// Cost returns about how much memory Open would take. It is 0 for a file without DWARF.
func Cost(f *elffile.File) (bytes int64) {
	const perByte = 3
	for _, name := range sectionNames {
		bytes += perByte * int64(inflate.OpenSection(f, ".debug_"+name).Size())
	}
	return bytes
}

// Open reads the DWARF of f once through.
func Open(ctx context.Context, f *elffile.File) (*Types, error) {
	sections := map[string][]byte{}
	for _, name := range sectionNames {
		s := inflate.OpenSection(f, ".debug_"+name)
		sections[name] = make([]byte, s.Size())
		if n, err := s.Open().ReadAt(sections[name], 0); n < len(sections[name]) {
			return nil, fmt.Errorf("read .debug_%s: %w", name, err)
		}
	}
	data, err := dwarf.New(sections["abbrev"], nil, nil, sections["info"], nil, nil, nil, sections["str"])
	if err != nil {
		return nil, err
	}
	for _, name := range sectionNames[3:] {
		if err := data.AddSection(".debug_"+name, sections[name]); err != nil {
			return nil, err
		}
	}
	t := &Types{
		data: data, addresses: sections["addr"], variables: map[uint64]Type{}, threadLocals: map[uint64]Type{},
		names: map[Type]string{}, definitions: map[string]Type{}, members: map[Type][]member{},
	}
	return t, t.index(ctx)
}

func (t *Types) index(ctx context.Context) error {
	const maxScope = 512
	var scopes []string
	var addressBase int64
	for r := t.data.Reader(); ctx.Err() == nil; {
		e, err := r.Next()
		if e == nil {
			return err
		}
		if e.Tag == 0 {
			scopes = scopes[:max(0, len(scopes)-1)]
			continue
		}
		scope := ""
		if len(scopes) > 0 {
			scope = scopes[len(scopes)-1]
		}
		name, _ := e.Val(dwarf.AttrName).(string)
		switch e.Tag {
		case dwarf.TagCompileUnit:
			scopes, scope = nil, ""
			addressBase, _ = e.Val(dwarf.AttrAddrBase).(int64)
		case dwarf.TagVariable:
			t.addVariable(e, addressBase)
		case dwarf.TagNamespace, dwarf.TagStructType, dwarf.TagClassType:
			if name != "" {
				scope = strings.TrimPrefix(scope+"::"+name, "::")
				scope = scope[:min(len(scope), maxScope)]
			}
			if e.Tag != dwarf.TagNamespace && name != "" {
				t.addClass(e, scope)
			}
		}
		if e.Children {
			scopes = append(scopes, scope)
		}
	}
	return ctx.Err()
}

func (t *Types) addClass(e *dwarf.Entry, name string) {
	// The standard libraries have most of the names, and only their first part is needed.
	if isStandard(name) {
		t.names[Type(e.Offset)] = "std::"
		return
	}
	t.names[Type(e.Offset)] = name
	if e.Val(dwarf.AttrDeclaration) == nil {
		t.definitions[name] = Type(e.Offset)
	}
}

func isStandard(name string) bool {
	first, _, nested := strings.Cut(name, "::")
	return nested && (first == "std" || first == "__gnu_cxx" || first == "core" || first == "alloc" || first == "hashbrown")
}

// addVariable takes those whose place is one address, or one offset in thread-local storage.
func (t *Types) addVariable(e *dwarf.Entry, addressBase int64) {
	const opAddress, opConstant8, opAddressIndex = 0x03, 0x0e, 0xa1
	place, _ := e.Val(dwarf.AttrLocation).([]byte)
	switch {
	case len(place) == 9 && place[0] == opAddress:
		t.variables[binary.LittleEndian.Uint64(place[1:])] = Type(e.Offset)
	case len(place) == 10 && place[0] == opConstant8:
		t.threadLocals[binary.LittleEndian.Uint64(place[1:])] = Type(e.Offset)
	case len(place) > 1 && place[0] == opAddressIndex:
		index, n := binary.Uvarint(place[1:])
		if at := uint64(addressBase) + 8*index; n == len(place)-1 && len(t.addresses) >= 8 && at <= uint64(len(t.addresses)-8) {
			t.variables[binary.LittleEndian.Uint64(t.addresses[at:])] = Type(e.Offset)
		}
	}
}

// OfVariable returns the type of the variable that begins at an address, or at an offset in thread-local storage.
func (t *Types) OfVariable(address uint64, threadLocal bool) Type {
	if threadLocal {
		return t.threadLocals[address]
	}
	return t.variables[address]
}

// OfClass returns the type of that whole name.
func (t *Types) OfClass(name string) Type { return t.definitions[name] }

// Describe returns the name and the size of a struct or class that is not the standard library's.
func (t *Types) Describe(of Type) (name string, size uint64) {
	if name := t.names[of]; name != "" && !isStandard(name) {
		return name, t.sizeOf(of)
	}
	return "", 0
}
