package symbolize

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/arm64"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	stubSuffix = "@plt"
	stubSize   = 16
)

// nameStubs fills in the names of addresses in the PLT, which has no symbols.
func (o *object) nameStubs(addresses []uint64, names []string) {
	slots := map[int]uint64{}
	for i, address := range addresses {
		if names[i] != "" {
			continue
		}
		if slot, ok := stubSlot(o.file, address); ok {
			slots[i] = slot
		}
	}
	if len(slots) == 0 {
		return
	}
	relocations := o.file.Relocations(slices.Collect(maps.Values(slots)))
	// A slot for one of the file's own IFUNCs has only the resolver's address.
	var targets []uint64
	for _, r := range relocations {
		if r.Symbol == "" {
			targets = append(targets, r.Target)
		}
	}
	slices.Sort(targets)
	var targetNames []string
	if len(targets) > 0 {
		targetNames = o.symbolNames(targets)
	}
	for i, slot := range slots {
		r, ok := relocations[slot]
		if n, found := slices.BinarySearch(targets, r.Target); ok && found && r.Symbol == "" {
			r.Symbol = targetNames[n]
		}
		if r.Symbol != "" {
			names[i] = r.Symbol + stubSuffix
		}
	}
}

// stubSlot returns the GOT slot that the stub around address jumps through.
func stubSlot(f *elffile.File, address uint64) (uint64, bool) {
	s, _ := f.CodeSection(address)
	if !s.IsPLT() {
		return 0, false
	}
	if f.Machine() == elf.EM_AARCH64 {
		return arm64StubSlot(f, address)
	}
	code := make([]byte, stubSize)
	if s.EntrySize == stubSize/2 {
		code = code[:stubSize/2]
	}
	start := address - (address-s.Address)%uint64(len(code))
	if f.ReadAddress(code, start) != nil {
		return 0, false
	}
	// jmp *slot(%rip), after endbr64 and a bnd prefix if there are any.
	jump := bytes.TrimPrefix(bytes.TrimPrefix(code, []byte{0xf3, 0x0f, 0x1e, 0xfa}), []byte{0xf2})
	if len(jump) < 6 || jump[0] != 0xff || jump[1] != 0x25 {
		return 0, false
	}
	next := start + uint64(len(code)-len(jump)) + 6
	return next + uint64(int32(binary.LittleEndian.Uint32(jump[2:]))), true
}

// arm64StubSlot looks back for adrp x16, page; ldr x17, [x16, offset].
func arm64StubSlot(f *elffile.File, address uint64) (uint64, bool) {
	var code [8]byte
	for back := uint64(0); back < stubSize; back += 4 {
		at := address&^3 - back
		if f.ReadAddress(code[:], at) != nil {
			continue
		}
		adrp, ldr := binary.LittleEndian.Uint32(code[:]), binary.LittleEndian.Uint32(code[4:])
		if adrp&0x9f00001f == 0x90000010 && ldr&0xffc003ff == 0xf9400211 {
			return arm64.Page(adrp, at) + uint64(ldr>>10&0xfff)*8, true
		}
	}
	return 0, false
}
