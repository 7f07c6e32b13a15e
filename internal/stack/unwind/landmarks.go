package unwind

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
)

// This file recognizes, by their instructions, the few pieces of a C library
// that stacks begin in or pass through and that tables do not describe.

const (
	// maxEntryCode is how far from the entry point its code may reach.
	maxEntryCode = 128
	// cloneReach is how far around clone's system call its other parts are sought.
	cloneReach = 48
	// childReach is how far from its mark a new thread calls its function.
	childReach = 16
)

// trampolinePlan recognizes code that is returned to although it made no call.
func (o *object) trampolinePlan(next uint64, exact bool) (plan, bool) {
	var afterBuffer, beforeBuffer [16]byte
	after := string(o.code(afterBuffer[:], next))
	for _, load := range o.arch.sigreturns {
		found := strings.HasPrefix(after, load+o.arch.syscall)
		if !found && exact {
			before := string(o.codeBefore(beforeBuffer[:], next))
			found = strings.HasSuffix(before, load) && strings.HasPrefix(after, o.arch.syscall) ||
				// A thread in the system call is past it, where a function may also start.
				strings.HasSuffix(before, load+o.arch.syscall) && hasAnyPrefix(after, o.arch.paddings)
		}
		if found {
			p := o.arch.signalFrame
			p.uncalled = !exact
			return p, true
		}
	}
	return plan{kind: planEnd, uncalled: !exact}, hasAnyPrefix(after, o.arch.contextStarts)
}

func hasAnyPrefix(code string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return strings.HasPrefix(code, pattern) })
}

// leftRealignedFrame recognizes the last instructions of a function whose stack
// gcc realigned. rbp is the caller's again, but the row still says to load it
// from where it points, which would skip the caller's frame.
func (o *object) leftRealignedFrame(address uint64, row *cfi.Row) bool {
	if o.arch.machine != elf.EM_X86_64 || row.Signal || row.CFA.How != cfi.IsRegister ||
		row.Registers[amd64FP].How != cfi.AtExpression {
		return false
	}
	var buffer [3]byte
	code := string(o.code(buffer[:], address))
	// lea offset(%r10),%rsp, or the same with r13.
	return row.CFA.Register == amd64SP || code == "\x49\x8d\x62" || code == "\x49\x8d\x65"
}

// inEntryCode reports whether address is in the code that the kernel starts a
// process in.
func (o *object) inEntryCode(address uint64) bool {
	entry := o.file.Entry()
	if entry == 0 || address-entry >= maxEntryCode {
		return false
	}
	// Older linkers give every library an entry point, which means nothing.
	if _, isLibrary := o.file.DynamicValue(elf.DT_NEEDED); isLibrary && o.file.Interpreter() == "" {
		return false
	}
	var buffer [maxEntryCode]byte
	return address-entry < uint64(o.arch.straightRun(o.code(buffer[:], entry)))
}

// clonePlan recognizes the code after the clone system call.
func (o *object) clonePlan(next uint64, exact bool) (plan, bool) {
	var beforeBuffer [2 * cloneReach]byte
	var afterBuffer [cloneReach]byte
	before, after := o.codeBefore(beforeBuffer[:], next), o.code(afterBuffer[:], next)
	if exact && bytes.HasPrefix(after, []byte(o.arch.returns)) {
		return plan{}, false
	}
	code := slices.Concat(before, after)
	for end := len(before); ; {
		call := bytes.LastIndex(code[:end], []byte(o.arch.syscall))
		if call < 0 {
			return plan{}, false
		}
		end = call
		mark := indexAny(code[call:min(call+childReach, len(code))], o.arch.childMarks)
		if mark < 0 || indexAny(code[max(call-cloneReach, 0):call], o.arch.cloneNumbers) < 0 {
			continue
		}
		child := call + mark
		if len(before) < child {
			p := o.arch.atEntry
			p.kind = planClone
			return p, exact
		}
		return plan{kind: planEnd}, len(before) <= child+childReach
	}
}

// followsARM64Clone recognizes a new thread's first instruction, where the table
// describes only the parent. fork has a frame, and vfork passes its own stack.
func (o *object) followsARM64Clone(p *plan, address uint64) bool {
	if o.arch.machine != elf.EM_AARCH64 || p.ret != o.arch.atEntry.ret {
		return false
	}
	const passOwnStack = "\xe1\x03\x00\x91" // mov x1, sp
	var buffer [12]byte
	before := string(o.codeBefore(buffer[:], address))
	return !strings.HasPrefix(before, passOwnStack) &&
		slices.ContainsFunc(o.arch.cloneNumbers, func(load string) bool { return strings.HasSuffix(before, load+o.arch.syscall) })
}

func indexAny(code []byte, patterns []string) int {
	for _, pattern := range patterns {
		if i := bytes.Index(code, []byte(pattern)); i >= 0 {
			return i
		}
	}
	return -1
}
