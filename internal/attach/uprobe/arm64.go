package uprobe

import (
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/binary/arm64"
)

// decodeARM64 marks nothing as plain, so functions are probed at their entry.
func decodeARM64(code []byte, address uint64) (instruction, error) {
	out := instruction{address: address, length: 4}
	if len(code) < 4 {
		return out, errUnknownInstruction
	}
	out.word = binary.LittleEndian.Uint32(code)
	switch word := out.word; {
	case word == 0xd65f03c0: // ret. The kernel refuses to probe the forms that authenticate.
		out.returns, out.emulated = true, true
	case word&0xfc000000 == 0x94000000: // bl
		out.calls, out.emulated, out.callee = true, true, address+uint64(4*arm64.Signed(word, 0, 26))
	case word&0xfffffc1f == 0xd63f0000: // blr
		out.calls, out.emulated = true, true
	case word&0xfc000000 == 0x14000000: // b
		out.target, out.emulated, out.jumps = address+uint64(4*arm64.Signed(word, 0, 26)), true, true
	case word&0xff000010 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
		out.target, out.emulated = address+uint64(4*arm64.Signed(word, 5, 19)), true
	case word&0x7e000000 == 0x36000000: // tbz, tbnz
		out.target, out.emulated = address+uint64(4*arm64.Signed(word, 5, 14)), true
	case word&0x1f000000 == 0x10000000, word&0xfffffc1f == 0xd61f0000: // adr, adrp, br
		out.emulated = true
	}
	return out, nil
}

// pairARM64Pages fills in takes and loads, which need an adrp and a later add or ldr.
func pairARM64Pages(code []instruction) {
	var pages [32]uint64
	for i := range code {
		in := &code[i]
		switch page, low := pages[in.word>>5&31], uint64(in.word>>10&0xfff); {
		case in.word&0x9f000000 == 0x90000000: // adrp
			pages[in.word&31] = arm64.Page(in.word, in.address)
		case in.word&0x9f000000 == 0x10000000: // adr
			in.takes = in.address + uint64(arm64.Distance(in.word))
		case page == 0:
		case in.word&0xffc00000 == 0x91000000: // add
			in.takes = page + low
		case in.word&0xffc00000 == 0xf9400000: // ldr
			in.loads = page + 8*low
		}
	}
}

// arm64StubSlot returns the slot that a PLT stub loads, or 0.
func arm64StubSlot(stub []byte, address uint64) uint64 {
	var code []instruction
	for at := 0; at+4 <= len(stub); at += 4 {
		in, _ := decodeARM64(stub[at:], address+uint64(at))
		code = append(code, in)
	}
	pairARM64Pages(code)
	for _, in := range code {
		if in.loads != 0 {
			return in.loads
		}
	}
	return 0
}
