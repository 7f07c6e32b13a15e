package unwind

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func TestAThreadInTheMiddleOfAProbeGetsItsOwnStack(t *testing.T) {
	f := elftest.Open(t, assemble(t, "probed", "x86_64"))
	at := func(name string) uint64 { return elftest.Function(t, f, name).Address }
	pushes, padded, round, middle, entry := at("pushes"), at("padded"), at("at_round"), at("in_middle"), at("in_start")
	const slot, trampoline = 0x7000, 0x7fffffffe000
	for name, c := range map[string]struct {
		pc, sp          uint64
		afterBreakpoint bool
		// word is in the slot of the return address, which was hijacked when it was recorded.
		word, recorded uint64
		want           []uint64
	}{
		"trapped before a push":      {pushes + 1, slot, true, middle, 0, []uint64{pushes, middle - 1}},
		"trapped, already hijacked":  {pushes + 1, slot, true, trampoline, middle, []uint64{pushes, middle - 1}},
		"after an emulated push":     {pushes + 1, slot - 8, true, middle, 0, []uint64{pushes + 1, middle - 1}},
		"after the file's own int3":  {padded, slot, true, middle, 0, []uint64{padded, middle - 1}},
		"one byte replaced":          {pushes, slot, false, entry &^ 0xff, entry, []uint64{pushes}},
		"two bytes replaced":         {pushes, slot, false, middle&^0xffff | 0xe000, middle, []uint64{pushes, middle - 1}},
		"a call that only looks cut": {pushes, slot, false, round, middle, []uint64{pushes, round - 1}},
	} {
		t.Run(name, func(t *testing.T) {
			in := &Input{
				Memory: words{slot - 8: 0x7100, slot: c.word, slot + 8: entry}, Space: oneFile{f},
				AfterBreakpoint: c.afterBreakpoint, Trampoline: trampoline, MaxFrames: 9,
			}
			if c.recorded != 0 {
				in.Hijacks = []Hijack{{Slot: slot, Return: c.recorded}}
			}
			in.Registers.PC = c.pc
			in.Registers.Set(amd64SP, c.sp)
			u := New(Options{Machine: elf.EM_X86_64})
			frames, end := u.Walk(in, nil)
			require.Equal(t, append(c.want, entry-1), pcs(frames))
			require.Equal(t, Complete, end)
			require.Zero(t, testing.AllocsPerRun(10, func() { u.Walk(in, frames[:0]) }))
		})
	}
}
