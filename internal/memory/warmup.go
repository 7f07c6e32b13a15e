package memory

import (
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// WarmUpBytes is what the JVM or V8 may keep for itself without a verdict. Their compilers and tables grow for many minutes.
const WarmUpBytes = 32 << 20

// excuseWarmingUp takes the verdicts from the stacks that are only such a runtime's own, unless they have more than that together.
func (h *Heap) excuseWarmingUp(stacks []*leak.Stack) {
	if h.jitOf == nil || h.jitOf(h.process) == nil {
		return
	}
	var own []*leak.Stack
	var bytes float64
	for _, s := range stacks {
		if s.Verdict.Share > 0 && stack.HasLeafIn([]byte(s.Frames), h.jitOf(h.process)) && (s.Frames.FromRuntime() == "" || s.Verdict.Under != "" && s.Verdict.Under.FromRuntime() == "") {
			own, bytes = append(own, s), bytes+s.Seen.Old.Bytes*s.Verdict.Share
		}
	}
	for _, s := range own {
		if bytes < WarmUpBytes {
			s.Verdict = leak.Verdict{}
		}
	}
}
