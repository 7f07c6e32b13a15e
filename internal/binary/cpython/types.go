package cpython

import "strings"

// Kind sorts types by how their objects hold others.
type Kind uint8

// The kinds. A subclass has that of its base.
const (
	// Opaque is written in C, and not known here.
	Opaque Kind = iota
	// Plain is written in Python, down to object.
	Plain
	// Scalar holds no other object.
	Scalar
	List
	Tuple
	Dict
	Module
	Class
	Function
	Cell
	// Wrapper is a part of a class or a function, such as a property.
	Wrapper
	// Weak points to an object without keeping it alive.
	Weak
)

// Fields of a type, and of the objects of some.
const (
	basicSizeAt, itemSizeAt, flagsAt, membersAt, baseAt, classDictAt, dictOffsetAt = 32, 40, 168, 240, 256, 264, 288
	// WeakTargetAt is in an object of the kind Weak.
	WeakTargetAt = 16
	// LinkBytes lie before an object that the garbage collector knows. They link all such objects.
	LinkBytes = 16
)

// The flags of a type.
const (
	hasInlineValues, hasManagedWeakList, hasManagedDict = 1 << 2, 1 << 3, 1 << 4
	isHeapType, isReady, hasLinks                       = 1 << 9, 1 << 12, 1 << 14
)

// maxBases bounds a chain of base classes.
const maxBases = 32

// Type is the type of some objects.
type Type struct {
	// Name has its module, unless that is builtins.
	Name string
	Kind Kind
	// Preheader is how far an object lies from the start of its block, and Size what it takes from there, apart from any items.
	Preheader, Size uint64

	address, flags, dictOffset, itemSize uint64
	// members has the offsets of its slots and their names, once hasMembers is set.
	members    []member
	hasMembers bool
}

// HasLinks reports whether its objects have LinkBytes before them.
func (t *Type) HasLinks() bool { return t.flags&hasLinks != 0 }

// KeepsDead reports whether the interpreter has a list of its dead objects, for reuse.
func (t *Type) KeepsDead() bool {
	return t.flags&isHeapType == 0 && (t.Kind == List || t.Kind == Tuple || t.Kind == Dict || t.Kind == Opaque)
}

// HasFixedSize reports whether all that its objects have lies within Size.
func (t *Type) HasFixedSize() bool { return t.itemSize == 0 && t.flags&hasInlineValues == 0 }

// MayFit reports whether so many bytes can be one of its objects. Strings and numbers can take less than Size.
func (t *Type) MayFit(bytes uint64) bool { return bytes >= t.Size || t.Kind == Scalar }

// Type returns nil unless a type lies at an address.
func (r *Reader) Type(address uint64) *Type {
	if !r.isType(address) {
		return nil
	}
	f, err := r.fields(address, dictOffsetAt+8)
	t := &Type{
		Name: r.cString(f.word(typeNameAt)), Size: f.word(basicSizeAt),
		address: address, flags: f.word(flagsAt), dictOffset: f.word(dictOffsetAt), itemSize: f.word(itemSizeAt),
	}
	if err != nil || t.flags&isReady == 0 || t.Name == "" || t.Size < 16 || t.Size > 1<<24 {
		return nil
	}
	if t.HasLinks() {
		t.Preheader += LinkBytes
	}
	if t.flags&(hasManagedDict|hasManagedWeakList) != 0 {
		t.Preheader += 16
	}
	t.Kind = r.kindOf(address)
	if t.flags&isHeapType != 0 && !strings.Contains(t.Name, ".") {
		if module, err := r.Text(r.Lookup(f.word(classDictAt), "__module__")); err == nil && module != "builtins" && ifSpelled(module, inModuleName) != "" {
			t.Name = module + "." + t.Name
		}
	}
	return t
}

// isType follows the types of types. They end in type, which is its own.
func (r *Reader) isType(address uint64) bool {
	const maxMetaclasses, isTypeOfTypes = 4, 1 << 31
	for range maxMetaclasses {
		meta := r.Word(address + TypeAt)
		if address%8 != 0 || meta%8 != 0 || meta == 0 || r.Word(meta+flagsAt)&isTypeOfTypes == 0 {
			return false
		}
		if meta == address {
			return r.cString(r.Word(meta+typeNameAt)) == "type"
		}
		address = meta
	}
	return false
}

var builtinKinds = map[string]Kind{
	"int": Scalar, "float": Scalar, "complex": Scalar, "str": Scalar, "bytes": Scalar,
	"list": List, "tuple": Tuple, "dict": Dict, "module": Module, "type": Class, "function": Function, "cell": Cell,
	"code": Wrapper, "property": Wrapper, "classmethod": Wrapper, "staticmethod": Wrapper, "builtin_function_or_method": Wrapper,
	"method_descriptor": Wrapper, "classmethod_descriptor": Wrapper, "getset_descriptor": Wrapper, "member_descriptor": Wrapper, "wrapper_descriptor": Wrapper,
	"weakref": Weak, "weakproxy": Weak, "weakcallableproxy": Weak, "weakref.ReferenceType": Weak, "weakref.ProxyType": Weak, "weakref.CallableProxyType": Weak,
}

func (r *Reader) kindOf(address uint64) Kind {
	kind := Plain
	for i := 0; i < maxBases && address != 0; i, address = i+1, r.Word(address+baseAt) {
		name, isStatic := r.cString(r.Word(address+typeNameAt)), r.Word(address+flagsAt)&isHeapType == 0
		if known, ok := builtinKinds[name]; ok && isStatic {
			return known
		}
		// Only a type from C has its module in this name.
		if strings.Contains(name, ".") || isStatic && (name != "object" || i == 0) {
			kind = Opaque
		}
	}
	return kind
}
