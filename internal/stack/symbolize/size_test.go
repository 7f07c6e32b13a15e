package symbolize

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// writeHugeFile writes a sparse file with a million symbols, and a gigabyte of
// DWARF in 1,024 units that each describe one more function.
func writeHugeFile(t *testing.T, text uint64) string {
	const functions, units, unitSize = 1 << 20, 1 << 10, 1 << 20
	f, err := os.Create(t.TempDir() + "/huge")
	require.NoError(t, err)
	defer f.Close()
	write := func(offset uint64, values ...any) {
		var b bytes.Buffer
		for _, value := range values {
			require.NoError(t, binary.Write(&b, binary.LittleEndian, value))
		}
		_, err := f.WriteAt(b.Bytes(), int64(offset))
		require.NoError(t, err)
	}
	var symbols []byte
	names := []byte("\x00.symtab\x00.debug_abbrev\x00.debug_info\x00")
	for i := range uint64(functions) {
		symbols = append(binary.LittleEndian.AppendUint32(symbols, uint32(len(names))), byte(elf.STT_FUNC), 0, 1, 0)
		symbols = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(symbols, text+16*i), 16)
		names = fmt.Appendf(names, "symbol%d\x00", i)
	}
	// A unit with a range, a variable with a block, and a function with a range and a name.
	abbrevs := []byte("\x01\x11\x01\x11\x01\x12\x0b\x00\x00\x02\x34\x00\x02\x04\x00\x00\x03\x2e\x00\x11\x01\x12\x0b\x03\x08\x00\x00\x00")
	const namesAt, symbolsAt, abbrevsAt, infoAt = 1 << 20, 32 << 20, 1 << 10, 64 << 20
	write(namesAt, names)
	write(symbolsAt, symbols)
	write(abbrevsAt, abbrevs)
	for i := range uint64(units) {
		const head, tail = 26, 20
		address := text + 16*(functions+i)
		write(infoAt+i*unitSize, uint32(unitSize-4), uint16(4), uint32(0), []byte{8, 1}, address, []byte{16, 2}, uint32(unitSize-head-tail))
		write(infoAt+(i+1)*unitSize-tail, uint8(3), address, uint8(16), fmt.Appendf(nil, "unit%04d\x00\x00", i))
	}
	write(0, elf.Header64{Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Phoff: 64, Phentsize: 56, Phnum: 1, Shoff: 120, Shentsize: 64, Shnum: 5, Shstrndx: 1},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_X), Vaddr: text, Memsz: 32 * functions},
		[]elf.Section64{
			{},
			{Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))},
			{Name: 1, Type: uint32(elf.SHT_SYMTAB), Off: symbolsAt, Size: uint64(len(symbols)), Link: 1},
			{Name: 9, Type: uint32(elf.SHT_PROGBITS), Off: abbrevsAt, Size: uint64(len(abbrevs))},
			{Name: 23, Type: uint32(elf.SHT_PROGBITS), Off: infoAt, Size: units * unitSize},
		})
	return f.Name()
}

func TestAMillionFunctionsAndAGigabyteOfDWARFTakeLittleMemory(t *testing.T) {
	const text, budget = 0x10000, 256 << 10
	o, s := Object{File: elftest.Open(t, writeHugeFile(t, text))}, New(Options{CacheBytes: budget})
	var addresses []uint64
	var want []string
	for i := range uint64(1024) {
		addresses = append(addresses, text+16*1024*i+3, text+16*(1<<20+i))
		want = append(want, fmt.Sprint("symbol", 1024*i), fmt.Sprintf("unit%04d", i))
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	frames := s.Object(o, addresses)
	runtime.ReadMemStats(&after)
	for i, frame := range frames {
		require.Equal(t, want[i], describe(frame))
	}
	t.Log(after.TotalAlloc-before.TotalAlloc, "bytes allocated")
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
	require.LessOrEqual(t, s.Stats().CacheBytes, int64(budget))
}

func BenchmarkFirstThousandAddressesInLibc(b *testing.B) {
	o := Object{File: elftest.Open(b, elftest.Libc(b))}
	start, limit, _ := o.File.Text()
	addresses := make([]uint64, 1000)
	for i := range addresses {
		addresses[i] = start + (limit-start)/1000*uint64(i)
	}
	b.ReportAllocs()
	for b.Loop() {
		s := New(Options{})
		s.Object(o, addresses)
		s.Close()
	}
}
