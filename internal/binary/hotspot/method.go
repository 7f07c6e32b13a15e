package hotspot

import (
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

const (
	// maxNameBytes bounds the name of a class, a method or a file, and maxTailBytes what follows a method's bytecodes.
	maxNameBytes, maxTailBytes = 1024, 64 << 10
	hasLines                   = 1
	// isHidden is in a method's constant flags from Java 21 on. No table has it.
	isHidden = 1 << 12
)

// methodLayout has the offsets that lead from a Method to its names. Its unchanging part is a ConstMethod.
type methodLayout struct {
	constant, flags, hidden                                   uint64
	pool, words, constantFlags, codeSize, name, constantBytes uint64
	holder, poolLength, poolBytes                             uint64
	// file is in the pool, or before Java 17 in the class.
	file, className, symbolLength, symbolText uint64
}

func methodLayoutOf(t *tables, version uint64) methodLayout {
	l := methodLayout{
		constant: t.offset("Method::_constMethod"), pool: t.offset("ConstMethod::_constants"), words: t.offset("ConstMethod::_constMethod_size"),
		constantFlags: t.offset("ConstMethod::_flags", "ConstMethod::_flags._flags"), codeSize: t.offset("ConstMethod::_code_size"),
		name: t.offset("ConstMethod::_name_index"), constantBytes: t.offset("ConstMethod"),
		holder: t.offset("ConstantPool::_pool_holder"), poolLength: t.offset("ConstantPool::_length"), poolBytes: t.offset("ConstantPool"),
		file: t.offset("ConstantPool::_source_file_name_index", "InstanceKlass::_source_file_name_index"), className: t.offset("Klass::_name"),
		symbolLength: t.offset("Symbol::_length"), symbolText: t.offset("Symbol::_body"),
	}
	if version < 21 {
		l.flags, l.hidden = t.offset("Method::_flags"), t.offset("Method::_hidden")
	}
	return l
}

// Method is what a stack trace shows of one.
type Method struct {
	// Name has the package and the class.
	Name, File string
	// IsHidden is set for those that stack traces leave out, such as the JVM's glue for lambdas.
	IsHidden bool
	// Bytecodes is empty for a native method.
	Bytecodes Span
	Mark      MethodMark

	lines stream
}

// MethodMark is enough to tell that a Method's address has not gone to another.
type MethodMark struct{ constant, pool, name, codeSize uint64 }

// Size returns about how many bytes it takes.
func (m *Method) Size() int { return 128 + len(m.Name) + len(m.File) + len(m.lines.bytes) }

// MethodMark reads that of the Method at an address.
func (vm *VM) MethodMark(r *peek.Reader, address uint64) (MethodMark, peek.Fields) {
	l := &vm.method
	constant := r.Word(address + l.constant)
	f := r.Fields(constant, l.constantBytes)
	return MethodMark{constant, f.Word(l.pool), f.Short(l.name), f.Short(l.codeSize)}, f
}

// Method reads the one at an address.
func (vm *VM) Method(r *peek.Reader, address uint64) (*Method, error) {
	l := &vm.method
	mark, constant := vm.MethodMark(r, address)
	pool := r.Fields(mark.pool, l.poolBytes)
	inPool := func(index uint64) string {
		r.Require(index < pool.Half(l.poolLength))
		return vm.symbol(r, r.Word(mark.pool+l.poolBytes+8*index))
	}
	class, flags := pool.Word(l.holder), constant.Half(l.constantFlags)
	m := &Method{Name: vm.ClassName(r, class) + "." + inPool(mark.name), IsHidden: flags&isHidden != 0, Mark: mark}
	if l.hidden != 0 {
		m.IsHidden = r.Half(address+l.flags)&l.hidden != 0
	}
	file := pool.Short(l.file)
	if vm.Version < 17 {
		file = r.Fields(class+l.file, 2).Short(0)
	}
	if file != 0 {
		m.File = inPool(file)
	}
	m.Bytecodes = Span{mark.constant + l.constantBytes, mark.constant + l.constantBytes + mark.codeSize}
	if end := mark.constant + 8*constant.Half(l.words); flags&hasLines != 0 && r.Require(end > m.Bytecodes.End) {
		m.lines = *vm.stream(r.Fields(m.Bytecodes.End, min(end-m.Bytecodes.End, maxTailBytes)))
		m.cutLines()
	}
	if err := r.Done(); err != nil {
		return nil, err
	}
	return m, nil
}

// eachLine visits where each line begins, and returns what follows their table.
func (m *Method) eachLine(visit func(index, line int)) (rest []byte) {
	const escape = 0xff
	s, index, line := m.lines, 0, 0
	for b := s.byte(); b != 0; b = s.byte() {
		if b == escape {
			index += s.signed()
			line += s.signed()
		} else {
			index, line = index+int(b>>3), line+int(b&7)
		}
		visit(index, line)
	}
	return s.bytes
}

func (m *Method) cutLines() {
	table := m.lines.bytes
	m.lines.bytes = append([]byte(nil), table[:len(table)-len(m.eachLine(func(int, int) {}))]...)
}

// LineAt returns the line of a bytecode by its index, or 0.
func (m *Method) LineAt(wanted int) (found int) {
	best := -1
	m.eachLine(func(index, line int) {
		if index <= max(0, wanted) && index >= best && (best != wanted || index != wanted) {
			best, found = index, line
		}
	})
	return max(0, found)
}

func (vm *VM) symbol(r *peek.Reader, address uint64) string {
	length := r.Fields(address+vm.method.symbolLength, 2).Short(0)
	r.Require(length > 0 && length <= maxNameBytes)
	text := joinSurrogates(r.Fields(address+vm.method.symbolText, length))
	r.Require(!strings.ContainsFunc(text, unicode.IsControl))
	return text
}

// joinSurrogates returns UTF-8. The JVM writes a character beyond the first 65,536 as two of three bytes each.
func joinSurrogates(text []byte) string {
	half := func(b []byte) rune { return 0xd000 | rune(b[1]&63)<<6 | rune(b[2]&63) }
	var joined []byte
	for ; len(text) > 0; text = text[1:] {
		if len(text) >= 6 && text[0] == 0xed && text[3] == 0xed && utf16.IsSurrogate(half(text)) {
			joined, text = utf8.AppendRune(joined, utf16.DecodeRune(half(text), half(text[3:]))), text[5:]
		} else {
			joined = append(joined, text[0])
		}
	}
	return string(joined)
}

var primitives = map[string]string{"Z": "boolean", "B": "byte", "C": "char", "S": "short", "I": "int", "J": "long", "F": "float", "D": "double"}

// ClassName returns that of the Klass at an address, as in Java's source.
func (vm *VM) ClassName(r *peek.Reader, class uint64) string {
	name := strings.ReplaceAll(vm.symbol(r, r.Word(class+vm.method.className)), "/", ".")
	// That of a hidden class ends in its address.
	name, _, _ = strings.Cut(name, "+0x")
	item := strings.TrimLeft(name, "[")
	brackets := strings.Repeat("[]", len(name)-len(item))
	switch {
	case brackets == "":
		return name
	case primitives[item] != "":
		return primitives[item] + brackets
	}
	return strings.TrimSuffix(strings.TrimPrefix(item, "L"), ";") + brackets
}
