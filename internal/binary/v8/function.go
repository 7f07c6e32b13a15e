package v8

import (
	"cmp"
	"slices"
)

// ID tells a function or a script from the others that have had its address.
type ID struct {
	Object uint64
	Stamp  uint32
}

// Record is what bpf/jit.h sends of a frame.
type Record struct {
	// Shared is its SharedFunctionInfo. Detail has that one's stamp in the upper half, and the lower half of the frame pointer.
	Shared, Detail uint64
}

// ID returns that of the frame's function.
func (r Record) ID() ID { return ID{r.Shared, uint32(r.Detail >> 32)} }

// FunctionOf returns the function of a closure that cannot move now.
func (r *Reader) FunctionOf(closure uint64) ID { return r.idOf(r.field(closure, r.FunctionShared)) }

// idOf makes the same stamp as record_v8_frame in bpf/jit.h.
func (r *Reader) idOf(shared uint64) ID {
	r.Require(r.kindOf(shared) == isShared)
	var stamp uint32
	if script := r.field(shared, r.SharedScript); IsObject(script) {
		stamp = uint32(r.field(script, ScriptID) >> 32)
	}
	return ID{shared, stamp*0x9e3779b1 + uint32(r.field(shared, r.SharedNumber))}
}

// Function is what a stack trace shows of one.
type Function struct {
	// Name is empty if it has none.
	Name string
	// Script is zero for a function that is built in, or written in C++.
	Script ID
}

// Function reads one, if it is still there.
func (r *Reader) Function(id ID) (f Function, err error) {
	// The flags before its number begin with its kind.
	const fieldsInitializer, staticInitializer = 24, 25
	methods := []uint64{7, 8, 9, 10, 14, 15, 16, 17, 20, 21, 22, 23}
	own, inferred := r.namesIn(r.field(id.Object, r.sharedName))
	switch kind := r.field(id.Object, r.SharedNumber-4) & 31; {
	case kind == fieldsInitializer:
		f.Name = "<instance_members_initializer>"
	case kind == staticInitializer:
		f.Name = "<static_initializer>"
	case own == "" && slices.Contains(methods, kind):
		f.Name = "(computed name)"
	default:
		f.Name = cmp.Or(own, inferred)
	}
	script := r.field(id.Object, r.SharedScript)
	if r.kindOf(script) == isDebugInfo {
		script = r.field(script, debugInfoScript)
	}
	if r.kindOf(script) == isScript {
		f.Script = r.scriptID(script)
	}
	r.Require(r.idOf(id.Object) == id)
	return f, r.Done()
}

func (r *Reader) scriptID(script uint64) ID {
	return ID{script, uint32(r.field(script, ScriptID) >> 32)}
}

// namesIn is given a name, or the ScopeInfo in which a compiled function has it. There it follows the
// variables, and is followed by the name that V8 has inferred for a function that has none.
func (r *Reader) namesIn(scope uint64) (own, inferred string) {
	const variablesAt, maxListed = 24, 75
	if r.kindOf(scope) != isScope {
		return r.name(scope), ""
	}
	count := r.field(scope, variablesAt) >> 32
	names := count
	if count >= maxListed {
		names = 1
	}
	at := 8 * (1 + r.firstVariable + names + count)
	name := r.field(scope, at)
	if IsObject(r.field(scope, at+8)) || name != 0 && r.kindOf(name) != isString {
		return "", "" // The code of a script or a module has no such fields.
	}
	return r.name(name), r.name(r.field(scope, at+16))
}

// Script is a source file.
type Script struct {
	// Name is that of its sourceURL comment, if it has one.
	Name string
	// lineEnds has the position of each line's last character. It is nil if the source cannot be read.
	lineEnds  []uint32
	firstLine int
}

// Size returns about how many bytes it takes.
func (s *Script) Size() int { return 64 + len(s.Name) + 4*len(s.lineEnds) }

// Script reads one, if it is still there. Of its source, only the lengths of the lines are kept.
func (r *Reader) Script(id ID) (*Script, error) {
	const maxCharacters, maxLines = 32 << 20, 1 << 19
	name := cmp.Or(r.name(r.field(id.Object, r.scriptURL)), r.name(r.field(id.Object, scriptName)), "<anonymous>")
	s := &Script{Name: name, firstLine: 1 + Number(r.field(id.Object, scriptFirstLine))}
	var position uint32
	var last uint16
	source := r.field(id.Object, scriptSource)
	isRead := r.kindOf(source) == isString && r.eachPiece(source, maxCharacters, func(characters []byte, width uint64) {
		for ; len(characters) > 0 && len(s.lineEnds) < maxLines; characters, position = characters[width:], position+1 {
			switch unit := unitAt(characters, width); {
			case unit == '\n' && last == '\r':
				s.lineEnds[len(s.lineEnds)-1], last = position, unit
			case unit == '\n', unit == '\r', unit == '\u2028', unit == '\u2029':
				s.lineEnds, last = append(s.lineEnds, position), unit
			default:
				last = unit
			}
		}
	})
	if s.lineEnds = slices.Clone(append(s.lineEnds, position)); !isRead {
		s.lineEnds = nil
	}
	r.Require(r.kindOf(id.Object) == isScript && r.scriptID(id.Object) == id && r.field(id.Object, scriptSource) == source)
	return s, r.Done()
}

// LineAt returns the line of a position in the source, or 0.
func (s *Script) LineAt(position int) int {
	i, _ := slices.BinarySearchFunc(s.lineEnds, position, func(end uint32, position int) int { return cmp.Compare(int(end), position) })
	if position < 0 || i == len(s.lineEnds) {
		return 0
	}
	return max(0, s.firstLine+i)
}
