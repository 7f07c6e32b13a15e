package goheap

import (
	"debug/elf"
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"

	"github.com/ebpfprof/ebpfprof/internal/binary/arm64"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// maxFunctionBytes is many times the size of the functions that are decoded.
const maxFunctionBytes = 8 << 10

// references returns the ELF addresses that the code in a range loads or takes.
func references(f *elffile.File, start, end uint64) []uint64 {
	code := make([]byte, min(end-start, maxFunctionBytes))
	if f.ReadAddress(code, start) != nil {
		return nil
	}
	switch f.Machine() {
	case elf.EM_X86_64:
		return x86References(code, start)
	case elf.EM_AARCH64:
		return arm64References(code, start)
	}
	return nil
}

func x86References(code []byte, pc uint64) (addresses []uint64) {
	for len(code) > 0 {
		inst, err := x86asm.Decode(code, 64)
		if err != nil {
			break
		}
		code, pc = code[inst.Len:], pc+uint64(inst.Len)
		if source, ok := inst.Args[1].(x86asm.Mem); ok && source.Base == x86asm.RIP {
			addresses = append(addresses, pc+uint64(int32(source.Disp)))
		}
	}
	return addresses
}

// arm64References looks for an ADRP and, right after it, the ADD or 64-bit LDR
// that gives the position within the page.
func arm64References(code []byte, pc uint64) (addresses []uint64) {
	const (
		adrpMask, adrp     = 0x9f000000, 0x90000000
		withinMask         = 0xffc00000
		addImmediate, load = 0x91000000, 0xf9400000
	)
	for ; len(code) >= 8; code, pc = code[4:], pc+4 {
		first, second := binary.LittleEndian.Uint32(code), binary.LittleEndian.Uint32(code[4:])
		if first&adrpMask != adrp || first&31 != second>>5&31 {
			continue
		}
		page, within := arm64.Page(first, pc), uint64(second>>10&0xfff)
		switch second & withinMask {
		case addImmediate:
			addresses = append(addresses, page+within)
		case load:
			addresses = append(addresses, page+8*within)
		}
	}
	return addresses
}

// isZeroFilled reports an address in writable memory that the file does not back.
func isZeroFilled(f *elffile.File, address uint64) bool {
	for s := range f.Segments(elf.PT_LOAD, elf.PF_W) {
		if into := address - s.Vaddr; into >= s.Filesz && into < s.Memsz {
			return true
		}
	}
	return false
}
