package hotspot

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// maxEntries bounds each table. They have under a thousand.
const maxEntries = 4096

// tables has the offset of each field and the address of each static one, as "Class::field",
// the size of each class, as "Class", and the constants.
type tables struct {
	values map[string]uint64
	// missing is the first name that was needed and is not there.
	missing string
}

func (b *Build) readTables(r *peek.Reader, bias uint64) (*tables, error) {
	r = r.ByPages()
	t := &tables{values: map[string]uint64{}}
	variable := func(name string) uint64 { return r.Word(bias + b.tables[name]) }
	each := func(kind, nameField string, add func(name string, field func(string) uint64)) {
		entry, stride := variable(kind+"s"), variable(kind+"EntryArrayStride")
		field := func(name string) uint64 { return r.Word(entry + variable(kind+"Entry"+name+"Offset")) }
		for i := 0; r.Require(i < maxEntries) && field(nameField) != 0; i, entry = i+1, entry+stride {
			add(r.CString(field(nameField)), field)
		}
	}
	each("Struct", "TypeName", func(class string, field func(string) uint64) {
		value := field("Offset")
		if uint32(field("IsStatic")) != 0 {
			value = field("Address")
		}
		t.values[class+"::"+r.CString(field("FieldName"))] = value
	})
	each("Type", "TypeName", func(class string, field func(string) uint64) { t.values[class] = field("Size") })
	each("IntConstant", "Name", func(name string, field func(string) uint64) { t.values[name] = uint64(uint32(field("Value"))) })
	return t, r.Done()
}

// static returns the value of the first of some names that is there.
func (t *tables) static(names ...string) uint64 {
	for _, name := range names {
		if value, ok := t.values[name]; ok {
			return value
		}
	}
	if t.missing == "" {
		t.missing = names[0]
	}
	return 0
}

// offset is static for an offset or a size.
func (t *tables) offset(names ...string) uint64 {
	const largest = 4096
	value := t.static(names...)
	if value > largest {
		t.missing = names[0]
		return 0
	}
	return value
}

func (t *tables) err(version uint64) error {
	if t.missing != "" {
		return fmt.Errorf("this Java %d does not publish %s, so %w", version, t.missing, ErrUnsupported)
	}
	return nil
}
