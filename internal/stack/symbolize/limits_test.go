package symbolize

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

type parts = []elftest.Part

func withSymbols(table elftest.Part) parts {
	table.Type, table.Link = elf.SHT_SYMTAB, 1
	return parts{{Data: bytes.Repeat([]byte("x"), 2*cursor.MaxString)}, table}
}

// withUnit returns one unit of DWARF 4 that covers elftest.Text, and has entries
// below it. Code 2 is a function and 3 an inlined call, each of a start and a size.
func withUnit(abbrevs string, entries []byte, hole uint64) parts {
	const known = "\x01\x11\x01\x11\x01\x12\x06\x00\x00\x02\x2e\x01\x11\x01\x12\x06\x00\x00\x03\x1d\x01\x11\x01\x12\x06\x00\x00"
	body := elftest.Pack(uint16(4), uint32(0), "\x08", scope(1), entries)
	return parts{
		{Name: ".debug_abbrev", Data: []byte(known + abbrevs + "\x00")},
		{Name: ".debug_info", Data: elftest.Pack(uint32(uint64(len(body))+hole), body), Hole: hole},
	}
}

func scope(code byte) []byte { return elftest.Pack(code, uint64(elftest.Text), uint32(maxBatch)) }

func TestAFilePastALimitIsCountedAndGetsAddresses(t *testing.T) {
	for name, craft := range map[string]func(*testing.T) parts{
		"notes":   func(*testing.T) parts { return parts{{Type: elf.SHT_NOTE, Hole: 1 << 40}} },
		"symbols": func(*testing.T) parts { return withSymbols(elftest.Part{Hole: 1 << 40}) },
		"overlapping symbols": func(*testing.T) parts {
			return withSymbols(elftest.Part{Data: bytes.Repeat(elftest.Symbol(1, elftest.Text, maxBatch), maxSymbolMatches/maxBatch+1)})
		},
		"long names": func(*testing.T) parts {
			var table []byte
			for i := range uint64(maxBatch) {
				table = append(table, elftest.Symbol(uint32(i+1), elftest.Text+i, 1)...)
			}
			return withSymbols(elftest.Part{Data: table})
		},
		"Go function inlined into itself": func(*testing.T) parts {
			return elftest.GoParts(strings.Repeat("x", cursor.MaxString), maxBatch, nil, true)
		},
		"compressed DWARF": func(*testing.T) parts {
			return parts{{Name: ".debug_info", Flags: elf.SHF_COMPRESSED, Data: elftest.Pack([]uint64{2, 1 << 32, 1}), Hole: 1 << 20}}
		},
		"DWARF units": func(*testing.T) parts {
			const typeUnit = "\x08\x00\x00\x00\x05\x00\x02\x08\x00\x00\x00\x00"
			return parts{{Name: ".debug_info", Data: bytes.Repeat([]byte(typeUnit), 1<<20+1)}}
		},
		"DWARF abbreviations": func(*testing.T) parts { return withUnit("\x04\x34\x00"+strings.Repeat("\x03\x19", 1<<18), nil, 0) },
		"DWARF inlined calls": func(*testing.T) parts { return withUnit("", append(scope(2), bytes.Repeat(scope(3), 300)...), 0) },
		"mini debug info":     func(*testing.T) parts { return parts{{Name: ".gnu_debugdata", Hole: maxMiniDebugBytes + 1}} },
		"xz bomb": func(t *testing.T) parts {
			zeroes := t.TempDir() + "/zeroes"
			require.NoError(t, os.WriteFile(zeroes, nil, 0o600))
			require.NoError(t, os.Truncate(zeroes, maxMiniDebugBytes+1))
			return parts{{Name: ".gnu_debugdata", Data: []byte(elftest.Run(t, "xz -0 -c "+zeroes))}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				addresses := make([]uint64, maxBatch)
				for i := range addresses {
					addresses[i] = elftest.Text + uint64(i)
				}
				s := New(Options{})
				frames := s.Object(Object{File: elftest.Craft(t, craft(t)...), Path: "/hostile"}, addresses)
				require.Equal(t, map[string]int64{"too_large": 1}, s.Stats().Refused)
				require.Equal(t, fmt.Sprintf("hostile+%#x", addresses[maxBatch-1]), describe(frames[maxBatch-1]))
			})
		})
	}
}

func TestAPerfMapPastALimitIsCounted(t *testing.T) {
	const first, last = "1000 10 first\n", "\n2000 10 last\n"
	for name, c := range map[string]struct {
		filler  string
		hole    int64
		want    string
		refused int64
	}{
		"at its size":   {"", maxPerfMapBytes - int64(len(first+last)), "first last", 0},
		"past its size": {"", maxPerfMapBytes - int64(len(first+last)) + 1, "[anonymous] last", 1},
		"a terabyte":    {"", 1 << 40, "[anonymous] last", 1},
		"lines":         {strings.Repeat("\n", maxPerfMapLines-2), 0, "[anonymous] [anonymous]", 1},
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() {
				dir := t.TempDir()
				require.NoError(t, os.Mkdir(dir+"/tmp", 0o700))
				f, err := os.Create(dir + "/tmp/perf-1.map")
				require.NoError(t, err)
				defer f.Close()
				n, err := f.WriteString(first + c.filler)
				require.NoError(t, err)
				_, err = f.WriteAt([]byte(last), int64(n)+c.hole)
				require.NoError(t, err)
				s := New(Options{})
				frames := s.PerfMap(JIT{Root: openRoot(t, dir), PID: 1, UID: uint32(os.Getuid())}, []uint64{0x1000, 0x2000})
				require.Equal(t, c.want, describe(frames[0])+" "+describe(frames[1]))
				require.Equal(t, c.refused, s.Stats().Refused["perf_map_too_large"])
			})
		})
	}
}

// doubling returns a name in which each of count types holds the one before it twice.
func doubling(count int) string { return "_Z1fI1aIiE" + doubled(1, count) + "Evv" }

// doubled starts from the type that has the number first.
func doubled(first, count int) (types string) {
	for i := range count {
		earlier := "S" + strings.ToUpper(strconv.FormatInt(int64(first+i), 36)) + "_"
		types += "S0_I" + earlier + earlier + "E"
	}
	return types
}

// copying is like doubling, but a template parameter makes the demangler copy each type.
func copying(count int) string { return "_ZZ1fIiEv1aIT_E" + doubled(2, count) + "E1g" }

func TestANameThatStandsForAHugeOneIsCut(t *testing.T) {
	require.Equal(t, "f<a<int>, a<a<int>, a<int> > >", SourceName(doubling(1)))
	require.Equal(t, "f<int>()::g", SourceName(copying(6)))
	for name, symbol := range map[string]string{
		"doubling":             doubling(60),
		"copying":              copying(60),
		"packs":                "_ZZ1fIJ" + strings.Repeat("i", 2000) + "EEv" + strings.Repeat("Dp1aI", 100) + "T_" + strings.Repeat("T_E", 100) + "E1g",
		"doubling in a cast":   "_ZN1xcv" + strings.TrimSuffix(strings.TrimPrefix(doubling(60), "_Z"), "vv") + "IiEEv",
		"doubling in a local":  "_ZZ" + strings.TrimPrefix(doubling(60), "_Z") + "E1g",
		"nesting":              "_Z1fI" + strings.Repeat("P", cursor.MaxString-10) + "iEvv",
		"Rust, in a loop":      "_RNvB_1a",
		"Rust, many lifetimes": "_RINvC1a1fFGzzzzzzzzz_EuE",
	} {
		t.Run(name, func(t *testing.T) {
			capped.Run(t, func() { requireBounded(t, symbol) })
		})
	}
}

func requireBounded(t *testing.T, symbol string) {
	line := readable(symbol)
	require.LessOrEqual(t, len(line.Function), max(len(symbol), 1<<maxDemangledBits+len(stubSuffix)))
	require.True(t, line.Function == symbol || line.SystemName == symbol, "the symbol itself is kept")
}
