package stack

import (
	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// maxInstalled bounds the record of rules that were recently given to the kernel.
const maxInstalled = 1 << 15

func kernelRule(rule unwind.Rule) bpf.SharedRule {
	out := bpf.SharedRule{FrameOffset: rule.CFAOffset, ReturnOffset: rule.ReturnOffset, FpOffset: rule.FPOffset}
	switch rule.Kind {
	case unwind.RuleFP:
		out.Kind = bpf.SharedRuleKindRULE_FP
	case unwind.RuleLink:
		out.Kind = bpf.SharedRuleKindRULE_LINK
	case unwind.RuleEnd:
		out.Kind = bpf.SharedRuleKindRULE_END
	}
	return out
}

func (r *Resolver) install(f unwind.Frame, sampled kernel.Time) {
	key := bpf.SharedRuleKey{Pc: f.PC + 1, Space: uint64(r.space.process.Space())}
	if r.installed[key] > sampled || key.Pc>>kernel.AddressBits != 0 {
		return
	}
	if len(r.installed) >= maxInstalled {
		clear(r.installed)
	}
	rule := kernelRule(f.Rule)
	// A rule is never replaced: the kernel would reuse the old one's memory at once, while a walk may be reading it.
	_ = r.rules.Update(&key, &rule, ebpf.UpdateNoExist) // Without the rule, the next sample is copied again.
	r.installed[key] = kernel.Now()
}

// ruleHeld reports whether a rule is still right that the kernel used after the code at pc
// had been replaced, but before it was told.
func (r *Resolver) ruleHeld(pc uint64, space uint32) bool {
	code, _ := r.space.Code(pc - 1)
	var used bpf.SharedRule
	if code.File == nil || r.rules.Lookup(&bpf.SharedRuleKey{Pc: pc, Space: uint64(space)}, &used) != nil {
		return false
	}
	right := r.unwinder.Rule(code)
	return right.Kind != unwind.RuleNone && kernelRule(right) == used
}
