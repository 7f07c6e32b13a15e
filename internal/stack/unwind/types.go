package unwind

import "github.com/ebpfprof/ebpfprof/internal/binary/elffile"

// Registers is a thread's state in user space.
type Registers struct {
	PC uint64
	// Values is indexed by DWARF register number.
	Values [32]uint64
	// Known has a bit for each of Values that is set.
	Known uint32
}

// Set gives a register a value.
func (r *Registers) Set(number int, value uint64) {
	r.Values[number] = value
	r.Known |= 1 << number
}

func (r *Registers) get(number uint8) (uint64, bool) {
	return r.Values[number%32], r.Known>>number&1 != 0
}

// Memory is a copy of stack pages. It may hold more than one stack, and should
// include the red zone below the stack pointer.
type Memory interface {
	Word(address uint64) (uint64, bool)
}

// Code says what is mapped at a pc.
type Code struct {
	// File is nil for anonymous memory, and for a file that cannot be read.
	File *elffile.File
	// Address is the ELF address of the pc.
	Address uint64
}

// AddressSpace is the mappings of a process.
type AddressSpace interface {
	// Code returns false if pc is not executable.
	Code(pc uint64) (Code, bool)
}

// Hijack is a return address that a return probe has replaced.
type Hijack struct {
	// Slot is the stack pointer at the probed function's entry.
	Slot uint64
	// Return is the true return address.
	Return uint64
}

// Input is one stack to walk.
type Input struct {
	Registers Registers
	// AtReturn means that the PC is a return address, because the frames below
	// were walked already.
	AtReturn bool
	// AfterBreakpoint means that the byte before the PC is an x86 breakpoint in memory.
	AfterBreakpoint bool
	Memory          Memory
	Space           AddressSpace
	// Trampoline is the address that return probes put on the stack, or 0.
	Trampoline uint64
	// Hijacks is innermost first.
	Hijacks []Hijack
	// Trampolines, unless it is nil, is a file whose calls go through generated code that only calls on.
	Trampolines *elffile.File
	// Builtins, unless it is nil, is a file whose code without tables can be returned to although it has made no call.
	Builtins *elffile.File
	// Cross, unless it is nil, is asked at each frame in anonymous memory. If that is a runtime's own, it returns the first native
	// caller, whose PC is a return address. The walk then has one frame for all that lie between.
	Cross func(from *Registers, isExact bool) (caller Registers, end End, isOwn bool)
	// MaxFrames is how many frames a walk may add.
	MaxFrames int
}

// Frame is one function call that has not returned.
type Frame struct {
	// PC lies within the instruction being run: for a return address it is one
	// less. Code that is returned to without a call (signal and coroutine
	// trampolines) and interrupted code keep their address, and have no Rule.
	PC uint64
	// SP and FP are 0 if they are not known.
	SP, FP uint64
	Code   Code
	Rule   Rule
	// HasNoTable is set if its caller is found by its instructions, or by the frame pointer.
	HasNoTable bool
}

// RuleKind says what a Rule computes from.
type RuleKind uint8

// The kinds of rule.
const (
	// RuleNone is for a frame that Rule cannot express, or that must be checked
	// each time.
	RuleNone RuleKind = iota
	// RuleSP and RuleFP find the CFA from the stack or the frame pointer.
	RuleSP
	RuleFP
	// RuleEnd is for the entry of a thread.
	RuleEnd
	// RuleLink is RuleSP for a return address that is still in arm64's link
	// register. It holds only for the innermost frame.
	RuleLink
)

// Rule is the step from a frame to its caller, in a form that BPF can follow.
// The CFA is the caller's stack pointer.
type Rule struct {
	Kind      RuleKind
	CFAOffset int32
	// ReturnOffset and FPOffset say where the return address and the caller's
	// frame pointer are, from the CFA. FPOffset is 0 if that is unchanged.
	ReturnOffset, FPOffset int16
}

// End says why a walk stopped.
type End uint8

// The ends of a walk.
const (
	// Complete means that the last frame is the entry of its thread or coroutine.
	Complete End = iota
	// DepthLimit means that there are more than MaxFrames frames.
	DepthLimit
	// StackNotCopied means that the next step needs memory that Memory lacks.
	StackNotCopied
	// NoMapping means that the next pc is not in executable memory.
	NoMapping
	// NoUnwindInfo means that the last frame has neither tables nor a frame pointer.
	NoUnwindInfo
	// BadUnwindInfo means that the tables are corrupt, or lead nowhere.
	BadUnwindInfo
	// UnknownRegister means that the next step needs a register that is not known.
	UnknownRegister
	// ReturnProbe means that Hijacks lacks a replaced return address.
	ReturnProbe
	// SlowTarget means that the next step needs something that was not read in time.
	SlowTarget
)

// String returns a word for metrics.
func (e End) String() string {
	return [...]string{
		Complete:        "complete",
		DepthLimit:      "depth_limit",
		StackNotCopied:  "stack_not_copied",
		NoMapping:       "no_mapping",
		NoUnwindInfo:    "no_unwind_info",
		BadUnwindInfo:   "bad_unwind_info",
		UnknownRegister: "unknown_register",
		ReturnProbe:     "return_probe",
		SlowTarget:      "slow_target",
	}[e]
}
