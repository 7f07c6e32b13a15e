package unwind

// maxRootSearch is how many words are searched for the thread's entry.
const maxRootSearch = 16

// position is a frame with the registers that it has.
type position struct {
	registers Registers
	// exact is false if the PC is a return address.
	exact bool
	code  Code
	plan  *plan
}

// walker is the state of one walk. Its methods return Complete for success.
type walker struct {
	unwinder *Unwinder
	arch     *architecture
	in       *Input
	stepper  stepper
	// caller is where a step from current leads.
	current, caller position
}

// Walk appends the frames of a stack, innermost first, and says why it stopped.
// It allocates only for addresses that are new to it.
func (u *Unwinder) Walk(in *Input, frames []Frame) ([]Frame, End) {
	w := &u.walker
	w.unwinder, w.arch, w.in = u, u.arch, in
	defer w.release()
	w.caller = position{registers: in.Registers, exact: !in.AtReturn}
	end := w.leaveTrampoline()
	if end == Complete {
		end = w.locateCaller()
	}
	if in.AfterBreakpoint && w.backUpToBreakpoint() {
		end = Complete
	}
	if u.waiter.Err() != nil {
		return frames, SlowTarget
	}
	for count := 0; end == Complete; count++ {
		if count >= in.MaxFrames {
			return frames, DepthLimit
		}
		w.current = w.caller
		w.recogniseTrampoline(frames)
		frame := w.current.frame(w.arch)
		if w.atThreadEntry() {
			return append(frames, frame), Complete
		}
		var followed, isCrossed bool
		if end, isCrossed = w.cross(); !isCrossed {
			end, followed = w.step()
		}
		// The step may have fallen back on a guess, for want of the caller's file.
		if u.waiter.Err() != nil {
			end, followed = SlowTarget, false
		}
		if !followed {
			frame.Rule = Rule{}
		}
		frames = append(frames, frame)
	}
	return frames, end
}

// cross finds the caller if the frame is a runtime's own.
func (w *walker) cross() (end End, isOwn bool) {
	if w.in.Cross == nil || w.current.code.File != nil {
		return Complete, false
	}
	caller, end, isOwn := w.in.Cross(&w.current.registers, w.current.exact)
	if isOwn && end == Complete {
		w.caller = position{registers: caller}
		end = w.locateCaller()
	}
	return end, isOwn
}

// recogniseTrampoline gives generated code a plan if it was called from Input.Trampolines, and calls into that again.
func (w *walker) recogniseTrampoline(callees []Frame) {
	file, guess := w.in.Trampolines, w.current.plan
	if file == nil || w.current.code.File != nil || len(callees) > 0 && callees[len(callees)-1].Code.File != file {
		return
	}
	for i := range w.arch.trampolines {
		if p := &w.arch.trampolines[i]; i == 0 || w.current.exact {
			w.current.plan = p
			if w.follow(p) == Complete && w.caller.code.File == file && w.caller.plan.afterCall {
				return
			}
		}
	}
	w.current.plan = guess
}

// release lets go of the caller's memory and files.
func (w *walker) release() {
	w.in, w.stepper.memory = nil, nil
	w.current.code, w.caller.code = Code{}, Code{}
}

func (p *position) frame(arch *architecture) Frame {
	frame := Frame{PC: p.registers.PC, Code: p.code, Rule: p.plan.rule, HasNoTable: p.plan.hasNoTable()}
	if fp, known := p.registers.get(arch.fp); known {
		frame.FP = fp
	}
	if sp, known := p.registers.get(arch.sp); known {
		frame.SP = sp
	}
	if p.plan.uncalled {
		frame.Code.Address++
	} else if !p.exact {
		frame.PC--
	}
	return frame
}

func (w *walker) atThreadEntry() bool {
	if w.current.plan.kind == planClone {
		result, known := w.current.registers.get(resultRegister)
		return known && result == 0
	}
	return w.current.plan.kind == planEnd
}

// step finds the caller. followed is false if the frame's own plan was not used.
func (w *walker) step() (end End, followed bool) {
	p := w.current.plan
	switch p.kind {
	case planTable, planClone:
		return w.follow(p), true
	case planCorrupt:
		return BadUnwindInfo, false
	case planDecoded:
		end = w.follow(p)
		if end == Complete && w.callerIsPlausible(p.unsure) {
			// Only the frame pointer was tracked through the instructions.
			w.keepOnlyPointers()
			return Complete, true
		}
		if !p.unsure && (end == StackNotCopied || end == ReturnProbe) {
			return end, false
		}
	}
	end = w.followFramePointer()
	if end != Complete && w.findThreadEntry() {
		end = Complete
	}
	return end, false
}

func (w *walker) keepOnlyPointers() {
	if !w.caller.exact {
		w.caller.registers.Known &= 1<<w.arch.sp | 1<<w.arch.fp
	}
}

func (w *walker) follow(p *plan) End {
	cfa, end := w.stepper.step(w.arch, w.in.Memory, p, &w.current, &w.caller)
	if end != Complete {
		return end
	}
	if pc := &w.caller.registers.PC; w.in.Trampoline != 0 && !w.caller.exact && *pc&w.arch.addressMasks[0] == w.in.Trampoline {
		// Without a true CFA, the probed function is the nearest one above.
		slot, reach := cfa-uint64(w.arch.pushed), uint64(0)
		if _, known := w.caller.registers.get(w.arch.sp); !known {
			reach = ^slot
		}
		hijack, ok := w.hijack(slot, reach)
		if !ok {
			return ReturnProbe
		}
		*pc = hijack.Return
	} else if w.caller.exact {
		if end := w.leaveTrampoline(); end != Complete {
			return end
		}
	}
	end = w.locateCaller()
	if w.current.exact && (end != Complete || !w.callerIsPlausible(false)) && w.mendReturn(cfa) {
		return w.locateCaller()
	}
	return end
}

// locateCaller finds the code and the plan for the caller's PC.
func (w *walker) locateCaller() End {
	c := &w.caller
	for _, mask := range w.arch.addressMasks {
		pc := c.registers.PC & mask
		within := pc
		if !c.exact {
			within--
		}
		if code, ok := w.in.Space.Code(within); ok {
			c.registers.PC, c.code, c.plan = pc, code, w.unwinder.planFor(code, c.exact)
			return Complete
		}
	}
	return NoMapping
}

// callerIsPlausible checks a return address that no table vouches for. One into
// anonymous memory cannot be checked, so it does not pass as proof when strict.
func (w *walker) callerIsPlausible(strict bool) bool {
	c := &w.caller
	if c.code.File == nil {
		return !strict
	}
	return c.plan.afterCall || c.plan.uncalled || c.plan.kind == planEnd || !strict && c.code.File == w.in.Builtins && c.plan.hasNoTable()
}

func (w *walker) followFramePointer() End {
	fp, known := w.current.registers.get(w.arch.fp)
	sp, spKnown := w.current.registers.get(w.arch.sp)
	if !known || fp == 0 || fp%8 != 0 || spKnown && (fp < sp || fp-sp > maxFrameBytes) {
		return NoUnwindInfo
	}
	switch end := w.follow(&w.arch.frameRecord); {
	case end == StackNotCopied || end == ReturnProbe:
		return end
	case end != Complete || !w.callerIsPlausible(false) || w.caller.registers.Values[w.arch.fp] == fp:
		return NoUnwindInfo
	}
	w.keepOnlyPointers()
	return Complete
}

// findThreadEntry handles a function without tables that never returns, as
// musl calls main and thread functions from. It succeeds only if the nearest
// return address on the stack leads into the entry of a thread.
func (w *walker) findThreadEntry() bool {
	sp, known := w.current.registers.get(w.arch.sp)
	if !known || w.current.code.File == nil {
		return false
	}
	for i := range uint64(maxRootSearch) {
		word, ok := w.in.Memory.Word(sp + 8*i)
		if !ok {
			break
		}
		w.caller = position{registers: Registers{PC: word}}
		if w.locateCaller() == Complete && w.caller.plan.afterCall {
			return w.caller.plan.kind == planEnd
		}
	}
	return false
}
