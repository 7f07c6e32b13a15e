package unwind

import (
	"debug/elf"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func openInterpreter(t *testing.T) *elffile.File {
	return elftest.Open(t, elftest.Build(t, "clang-19 -nostdlib -static -fuse-ld=lld --target=x86_64-linux-gnu OUT testdata/interpreter.s"))
}

func TestATailCallThatLoadsTheFramePointerThroughItselfKeepsIt(t *testing.T) {
	f := openInterpreter(t)
	at := func(name string) uint64 { return elftest.Function(t, f, name).Address }
	const sp, handlerFrame, interpreterFrame = 0x7000, 0x7010, 0x7100
	in := &Input{Space: oneFile{f}, MaxFrames: 9, Memory: words{
		handlerFrame: interpreterFrame, handlerFrame + 8: at("in_interpreter"),
		interpreterFrame: 0, interpreterFrame + 8: at("in_start"),
	}}
	in.Registers.PC = at("in_handler")
	in.Registers.Set(amd64SP, sp)
	in.Registers.Set(amd64FP, handlerFrame)
	frames, end := New(Options{Machine: elf.EM_X86_64}).Walk(in, nil)
	require.Equal(t, []uint64{at("in_handler"), at("in_interpreter") - 1, at("in_start") - 1}, pcs(frames))
	require.Equal(t, Complete, end)
}

func TestTheEntryPointHasNoCallerWhateverItsTableSays(t *testing.T) {
	f := openInterpreter(t)
	const sp, argumentCount = 0x7000, 1
	in := &Input{Space: oneFile{f}, MaxFrames: 9, Memory: words{sp: argumentCount}}
	in.Registers.PC = f.Entry()
	in.Registers.Set(amd64SP, sp)
	frames, end := New(Options{Machine: elf.EM_X86_64}).Walk(in, nil)
	require.Equal(t, []uint64{f.Entry()}, pcs(frames))
	require.Equal(t, Complete, end)
}
