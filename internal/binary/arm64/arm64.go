// Package arm64 takes the fields out of arm64 instructions.
package arm64

// Signed returns some bits of an instruction as a signed number.
func Signed(word uint32, from, bits int) int64 {
	return int64(int32(word<<(32-from-bits)) >> (32 - bits))
}

// Distance returns the operand of an adr in bytes, or of an adrp in pages.
func Distance(word uint32) int64 { return Signed(word, 5, 19)<<2 | int64(word>>29&3) }

// Page returns the address that an adrp at pc takes.
func Page(word uint32, pc uint64) uint64 { return pc&^0xfff + uint64(Distance(word))<<12 }
