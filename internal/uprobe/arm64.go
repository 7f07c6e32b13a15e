package uprobe

import "encoding/binary"

// signed returns the given bits of an instruction as a signed number.
func signed(word uint32, from, bits int) uint64 {
	return uint64(int64(int32(word<<(32-from-bits)) >> (32 - bits)))
}

// decodeARM64 marks nothing as plain, so functions are probed at their entry.
func decodeARM64(code []byte, address uint64) (instruction, error) {
	out := instruction{address: address, length: 4}
	if len(code) < 4 {
		return out, errUnknownInstruction
	}
	switch word := binary.LittleEndian.Uint32(code); {
	case word == 0xd65f03c0: // ret. The kernel refuses to probe the forms that authenticate.
		out.returns, out.emulated = true, true
	case word&0xfc000000 == 0x94000000, word&0xfffffc1f == 0xd63f0000: // bl, blr
		out.calls, out.emulated = true, true
	case word&0xfc000000 == 0x14000000: // b
		out.target, out.emulated, out.jumps = address+4*signed(word, 0, 26), true, true
	case word&0xff000010 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
		out.target, out.emulated = address+4*signed(word, 5, 19), true
	case word&0x7e000000 == 0x36000000: // tbz, tbnz
		out.target, out.emulated = address+4*signed(word, 5, 14), true
	}
	return out, nil
}

// arm64StubSlot returns the slot that a PLT stub loads with adrp and ldr, or 0.
func arm64StubSlot(stub []byte, address uint64) uint64 {
	for at := 0; at+8 <= len(stub); at += 4 {
		adrp, ldr := binary.LittleEndian.Uint32(stub[at:]), binary.LittleEndian.Uint32(stub[at+4:])
		if adrp&0x9f000000 == 0x90000000 && ldr&0xffc00000 == 0xf9400000 {
			page := (address+uint64(at))>>12 + signed(adrp, 5, 19)<<2 + uint64(adrp>>29&3)
			return page<<12 + uint64(ldr>>10&0xfff)*8
		}
	}
	return 0
}
