package v8

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// findKept returns where a Heap has the size of the old generation after its last full collection, or 0. No constant
// says so. But the function that collects ends by storing there what the function that measures returns.
func findKept(f *elffile.File) uint64 {
	const collects, maxBytes, maxOffset = "_ZN2v88internal4Heap11MarkCompactEv", 4096, 1 << 14
	measures := []string{"_ZN2v88internal4Heap26OldGenerationSizeOfObjectsEv", "_ZNK2v88internal4Heap26OldGenerationSizeOfObjectsEv"}
	symbols, _ := f.Functions(func(name []byte) bool { return string(name) == collects || slices.Contains(measures, string(name)) })
	var collector, measurer elffile.Symbol
	for _, s := range symbols {
		if s.Name == collects {
			collector = s
		} else {
			measurer = s
		}
	}
	code := make([]byte, min(collector.Size, maxBytes))
	if f.ReadAddress(code, collector.Address) != nil {
		return 0
	}
	const endbr64 = "\xf3\x0f\x1e\xfa"
	for next, hasSize := collector.Address, false; len(code) > 0; {
		in, err := x86asm.Decode(code, 64)
		if len(code) >= len(endbr64) && string(code[:len(endbr64)]) == endbr64 {
			in = x86asm.Inst{Len: len(endbr64)}
		} else if err != nil {
			break
		}
		code, next = code[in.Len:], next+uint64(in.Len)
		switch to, isMemory := in.Args[0].(x86asm.Mem); {
		case in.Op == x86asm.CALL:
			hasSize = calleeOf(f, in, next) == measurer.Address
		case hasSize && in.Op == x86asm.MOV && isMemory && in.Args[1] == x86asm.RAX && to.Disp > 0 && to.Disp < maxOffset && to.Base != x86asm.RSP:
			return uint64(to.Disp)
		case in.Args[0] == x86asm.RAX:
			hasSize = false
		}
	}
	return 0
}

// calleeOf follows a direct call, and one through the file's table of addresses.
func calleeOf(f *elffile.File, call x86asm.Inst, next uint64) uint64 {
	switch to := call.Args[0].(type) {
	case x86asm.Rel:
		target := next + uint64(to)
		var stub [16]byte
		if s, ok := f.CodeSection(target); ok && s.IsPLT() && f.ReadAddress(stub[:], target) == nil {
			if jump, err := x86asm.Decode(stub[:], 64); err == nil && jump.Op == x86asm.JMP {
				if _, isIndirect := jump.Args[0].(x86asm.Mem); isIndirect {
					return calleeOf(f, jump, target+uint64(jump.Len))
				}
			}
		}
		return target
	case x86asm.Mem:
		if slot := next + uint64(int32(to.Disp)); to.Base == x86asm.RIP {
			return f.Relocations([]uint64{slot})[slot].Target
		}
	}
	return 1
}

// Kept returns what the last full collection left of the old generation, by the address of each Heap that owns
// one of the given pages. Each worker thread has a Heap. That is 0 before the first such collection.
func (b *Build) Kept(r *peek.Reader, pages []uint64) map[uint64]int64 {
	kept := map[uint64]int64{}
	for _, page := range pages {
		// From Node 22 on, a page only points to its description.
		heap := ownerIn(r, page, page)
		if heap == 0 {
			heap = ownerIn(r, page, r.Word(page+8))
		}
		if _, known := kept[heap]; !known && heap != 0 && b.keptAt != 0 {
			if bytes := r.Word(heap + b.keptAt); r.Require(bytes < 1<<44) {
				kept[heap] = int64(bytes)
			}
		}
		_ = r.Done() // It may be no page, or gone.
	}
	return kept
}

// ownerIn searches the description of a page. That has the Heap right before the address of the page's first object.
func ownerIn(r *peek.Reader, page, description uint64) uint64 {
	const words, maxHeaderBytes = 12, 16 << 10
	f := r.Fields(description, 8*words)
	for at := uint64(8); at < 8*words; at += 8 {
		if heap, header := f.Word(at-8), f.Word(at)-page; header > 0 && header <= maxHeaderBytes && heap%8 == 0 && heap>>20 != 0 && heap-page > 1<<18 {
			return heap
		}
	}
	return 0
}
