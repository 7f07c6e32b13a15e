package hotspot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// Span is a range of addresses.
type Span struct{ Start, End uint64 }

// Holds reports whether an address lies within it.
func (s Span) Holds(address uint64) bool { return s.Start <= address && address < s.End }

// VM is what stays the same in a JVM once it has started.
type VM struct {
	Version uint64
	// Text is the JVM's own code.
	Text, Interpreter Span
	// CallStubReturn is where Java code returns to when the JVM has called it.
	CallStubReturn uint64
	// Unloadings is the address of a count that rises before a class's memory can be used again.
	Unloadings uint64

	heaps    []codeHeap
	counters counters
	blob     blobLayout
	method   methodLayout
}

// Open reads the JVM of a process, to whose addresses the file's are bias apart. It fails while that is starting,
// unless hasRunJava says that it has all that it is going to have.
func (b *Build) Open(r *peek.Reader, bias uint64, hasRunJava bool) (*VM, error) {
	t, err := b.readTables(r, bias)
	if err != nil {
		return nil, err
	}
	vm := &VM{Version: r.Half(t.static("Abstract_VM_Version::_vm_major_version")), Text: Span{bias + b.TextStart, bias + b.TextEnd}}
	vm.CallStubReturn = r.Word(t.static("StubRoutines::_call_stub_return_address"))
	if r.Require(vm.CallStubReturn != 0) && !slices.Contains([]uint64{11, 17, 21, 25}, vm.Version) {
		return nil, fmt.Errorf("it is Java %d, and %w", vm.Version, ErrUnsupported)
	}
	vm.blob, vm.method, vm.heaps = blobLayoutOf(t, vm.Version), methodLayoutOf(t, vm.Version), readCodeHeaps(r, t)
	queue := r.Word(t.static("AbstractInterpreter::_code"))
	vm.Interpreter.Start = r.Word(queue + t.offset("StubQueue::_stub_buffer"))
	vm.Interpreter.End = vm.Interpreter.Start + r.Half(queue+t.offset("StubQueue::_buffer_limit"))
	vm.counters = readCounters(r, t)
	// The JVM makes its counters one by one, and before any Java code runs.
	r.Require(r.Half(t.static("PerfMemory::_initialized")) == 0 || hasRunJava || vm.counters[unloadedClasses] != 0 && vm.counters[old] != 0)
	// Without counters, any collection may have unloaded classes.
	collections := r.Word(t.static("Universe::_collectedHeap")) + t.offset("CollectedHeap::_total_collections")
	vm.Unloadings = cmp.Or(vm.counters[unloadedClasses], collections)
	if err := r.Done(); err != nil {
		return nil, err
	}
	return vm, t.err(vm.Version)
}

// stream reads HotSpot's compressed numbers. Beyond its end it gives zeroes.
type stream struct {
	bytes []byte
	// From Java 20 on, no byte of a number is 0.
	avoidsZero bool
}

func (vm *VM) stream(bytes []byte) *stream { return &stream{bytes, vm.Version >= 20} }

func (s *stream) byte() (b byte) {
	if len(s.bytes) > 0 {
		b, s.bytes = s.bytes[0], s.bytes[1:]
	}
	return b
}

// number reads up to five bytes. Those from 192 up say that another follows.
func (s *stream) number() (sum uint32) {
	for shift := 0; shift <= 24; shift += 6 {
		b := s.byte()
		if sum += uint32(b) << shift; s.avoidsZero && b > 0 {
			sum -= 1 << shift
		}
		if b < 192 {
			break
		}
	}
	return sum
}

func (s *stream) signed() int {
	n := s.number()
	return int(int32(n>>1) ^ -int32(n&1))
}
