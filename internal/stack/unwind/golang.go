package unwind

import "debug/elf"

// setFramePointer is mov %rsp,%rbp.
const setFramePointer = "\x48\x89\xe5"

// framePrologue is more bytes than a function without a stack check takes to make its frame.
const framePrologue = 16

// goPlan makes a plan from the frame sizes in Go's function table.
func (o *object) goPlan(address uint64, exact bool) (plan, bool) {
	if o.goTable == nil {
		return plan{}, false
	}
	fn, ok := o.goTable.Find(address)
	if !ok {
		return plan{}, false
	}
	size, ok := o.goTable.FrameSize(fn, address)
	if !ok {
		return plan{}, false
	}
	p := o.goFrame(int64(size))
	name, isARM64 := o.goTable.Name(fn), o.arch.machine == elf.EM_AARCH64
	switch name {
	case "runtime.mcall", "runtime.morestack", "runtime.gogo", "gogo":
		// These leave a goroutine for good, so the scheduler's stack starts here.
		return plan{kind: planEnd}, true
	case "runtime.sigtramp":
		// The runtime calls this the top, but the kernel's signal frame is above it.
		return p, true
	case "runtime.asyncPreempt", "runtime.sigpanic0":
		if isARM64 {
			break
		}
		// A signal handler made these look called from where the thread was.
		p.interrupted = true
		return p, true
	case "runtime.clone":
		if !exact {
			return plan{kind: planEnd}, true
		}
		p.kind = planDecoded // In the child there is no return address to find.
		return p, true
	case "syscall.rawVforkSyscall":
		if size < 0 {
			p.ret = fromRegister(amd64R12, 0)
		}
		return p, true
	}
	if fn.Top || o.inEntryCode(address) {
		return plan{kind: planEnd}, true
	}
	if isARM64 {
		return o.goARM64Plan(fn, name, p, address, exact), true
	}
	if size == 0 && (name == "runtime.asmcgocall" || name == "runtime.systemstack") {
		// Before Go 1.21 these switch stacks without a frame of their own,
		// so the frame pointer is still that of their caller, which is then skipped.
		if within, _ := o.goTable.FrameSize(fn, fn.Entry+framePrologue); within == 0 {
			return o.arch.frameRecord, true
		}
	}
	if fn.WritesSP && size > 0 {
		// The stack pointer may be on the system stack by now, but the frame
		// pointer is still in this frame, once the prologue has set it.
		var code [len(setFramePointer)]byte
		if !exact || string(o.code(code[:], address)) != setFramePointer {
			return o.arch.frameRecord, true
		}
	}
	return p, true
}

func (o *object) goFrame(size int64) plan {
	p := o.arch.atEntry
	p.cfa.Offset += size
	switch {
	case size <= 0:
	case o.arch.machine == elf.EM_AARCH64:
		// The link register is at the frame's bottom, and the frame pointer below it.
		p.ret, p.saved = atOffset(-size), []savedRegister{{arm64FP, atOffset(-size - 8)}}
	default:
		p.saved = o.arch.frameRecord.saved
	}
	return p
}
