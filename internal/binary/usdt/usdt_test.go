package usdt

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

const none = NoRegister

func TestDescriptorsAreDecoded(t *testing.T) {
	for machine, cases := range map[elf.Machine]map[string]Argument{
		elf.EM_X86_64: {
			"8@%rdi":             {Base: 14, Index: none, Bytes: 8},
			"%rsp":               {Base: 19, Index: none, Bytes: 8},
			"-4@%r15d":           {Base: 0, Index: none, Bytes: 4, Signed: true},
			"8@%eax":             {Base: 10, Index: none, Bytes: 4},
			"2@%bp":              {Base: 4, Index: none, Bytes: 2},
			"1@%sil":             {Base: 13, Index: none, Bytes: 1},
			"-1@%dh":             {Base: 12, Index: none, Bytes: 1, Shift: 8, Signed: true},
			"-4@$-5":             {Base: none, Index: none, Constant: -5, Bytes: 4, Signed: true},
			"8@$0x10":            {Base: none, Index: none, Constant: 16, Bytes: 8},
			"8@(%rbx)":           {Base: 5, Index: none, InMemory: true, Bytes: 8},
			"4@-24(%rbp)":        {Base: 4, Index: none, Constant: -24, InMemory: true, Bytes: 4},
			"8@8(%r8, %rcx, 4)":  {Base: 9, Index: 11, Scale: 2, Constant: 8, InMemory: true, Bytes: 8},
			"8@0x1000(,%rdx,8)":  {Base: none, Index: 12, Scale: 3, Constant: 4096, InMemory: true, Bytes: 8},
			"8@(%rax,%rsi) 16@x": {Base: 10, Index: 13, InMemory: true, Bytes: 8},
		},
		elf.EM_AARCH64: {
			"8@x30":             {Base: 30, Index: none, Bytes: 8},
			"-8@w3":             {Base: 3, Index: none, Bytes: 4, Signed: true},
			"8@xzr":             {Base: none, Index: none, Bytes: 8},
			"-4@-7":             {Base: none, Index: none, Constant: -7, Bytes: 4, Signed: true},
			"8@[sp]":            {Base: 31, Index: none, InMemory: true, Bytes: 8},
			"4@[x29, #-16]":     {Base: 29, Index: none, Constant: -16, InMemory: true, Bytes: 4},
			"8@[x1, x2, lsl 3]": {Base: 1, Index: 2, Scale: 3, InMemory: true, Bytes: 8},
		},
	} {
		for text, want := range cases {
			got, err := ParseArguments(machine, text, 1)
			require.NoError(t, err, text)
			assert.Equal(t, []Argument{want}, got, text)
		}
	}
}

func TestDescriptorsThatAreNotUnderstoodAreRefused(t *testing.T) {
	for machine, texts := range map[elf.Machine][]string{
		elf.EM_X86_64: {
			"", "8@", "3@%rax", "8f@%rax", "8@%xmm0", "8@name(%rip)", "8@16(%rip)", "8@%fs:16", "8@(%eax)", "8@(%rax",
			"8@()", "8@(%rax,%rbx,3)", "8@$name", "8@x0", strings.Repeat("8@%rax ", 100),
		},
		elf.EM_AARCH64: {"8@x31", "8@v0", "8@[w0]", "8@[x0, w1, sxtw 3]", "8@[x0, :lo12:name]", "8@[x0, 8]!", "8@%rax"},
		elf.EM_RISCV:   {"8@a0"},
	} {
		for _, text := range texts {
			_, err := ParseArguments(machine, text, 1)
			assert.Error(t, err, text)
		}
	}
}

// library assembles notes, each given as "ADDRESS, BASE, SEMAPHORE; STRINGS".
func library(t testing.TB, notes ...string) string {
	source := `.text; first: nop; second: nop; other: ret; .balign 4
		.data; .balign 2; semaphore: .2byte 0
		.section .stapsdt.base,"a"; base: .byte 0
		.section .note.stapsdt,"",%note` + "\n"
	for _, n := range notes {
		addresses, text, _ := strings.Cut(n, ";")
		source += fmt.Sprintf(".4byte 8, 2f-1f, 3; .asciz \"stapsdt\"; 1: .8byte %s; .asciz %s; 2: .balign 4\n", addresses, text)
	}
	path := filepath.Join(t.TempDir(), "notes.s")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	return elftest.Build(t, "clang-19 --target=x86_64-linux-gnu -fuse-ld=lld-19 -nostdlib -shared OUT "+path)
}

const (
	allocNote = `first, base, semaphore; "otel_memory", "alloc", "8@%rdi 8@%rsi 8@%rdx"`
	freeNote  = `second, base, 0; "otel_memory", "free", "8@%rdi"`
)

func TestProbesAreFoundByFileOffsetEvenIfTheFileWasMoved(t *testing.T) {
	moved := strings.Replace(allocNote, "first, base, semaphore", "first+4096, base+4096, semaphore+4096", 1)
	for _, alloc := range []string{allocNote, moved} {
		f := elftest.Open(t, library(t, `other, base, 0; "ddheap", "free", "8@%rdi"`, `other, 0, 0; "libc", "alloc", "?"`, alloc, alloc, freeNote))
		heap, err := FindHeap(f)
		require.NoError(t, err)
		text, _ := f.Section(".text")
		data, _ := f.Section(".data")
		assert.Equal(t, "otel_memory", heap.Provider)
		require.Len(t, heap.Sites, 2)
		assert.Equal(t, Site{Offset: text.Offset + 1, IsFree: true, Arguments: []Argument{{Base: 14, Index: none, Bytes: 8}}}, heap.Sites[0])
		assert.Equal(t, [2]uint64{text.Offset, data.Offset}, [2]uint64{heap.Sites[1].Offset, heap.Sites[1].Semaphore})
	}
}

func TestOneBadProbeRefusesTheFile(t *testing.T) {
	for reason, notes := range map[string][]string{
		"needs both":      {allocNote},
		"no nop":          {allocNote, freeNote, strings.Replace(freeNote, "second", "other", 1)},
		"its semaphore":   {strings.Replace(allocNote, "semaphore", "0x7000000", 1), freeNote},
		"has 2 arguments": {strings.Replace(allocNote, " 8@%rdx", "", 1), freeNote},
		"more than 256":   slices.Repeat([]string{freeNote}, 257),
	} {
		_, err := FindHeap(elftest.Open(t, library(t, notes...)))
		assert.ErrorContains(t, err, reason)
	}
}

func FuzzArguments(f *testing.F) {
	f.Add("8@%rdi -4@8(%r8,%rcx,4) 1@$3")
	f.Add("8@x0 -4@[sp, 12] 8@[x1, x2, lsl 3]")
	f.Fuzz(func(t *testing.T, text string) {
		for machine, words := range map[elf.Machine]Register{elf.EM_X86_64: 20, elf.EM_AARCH64: 32} {
			arguments, _ := ParseArguments(machine, text, 3)
			for _, a := range arguments {
				require.True(t, (a.Base < words || a.Base == none) && (a.Index < words || a.Index == none) && a.Scale < 4, a)
				require.Contains(t, []uint8{1, 2, 4, 8}, a.Bytes)
			}
		}
	})
}

func FuzzFindHeap(f *testing.F) {
	image := elftest.Read(f, library(f, allocNote, freeNote))
	f.Add(image)
	elftest.Damage(image, 50, func(damaged []byte) { f.Add(damaged) })
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := elffile.FromBytes(image)
		if err != nil {
			return
		}
		if heap, _ := FindHeap(file); heap != nil {
			require.True(t, heap.Sites[0].IsFree && !heap.Sites[len(heap.Sites)-1].IsFree)
			require.Less(t, heap.Sites[0].Offset, file.Size())
		}
	})
}
