package symbolize

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func FuzzPerfMap(f *testing.F) {
	f.Add("1000 20 JS:*get x a.js:1:2\n0x1008 1 JS:f b.js:-1\n")
	f.Fuzz(func(t *testing.T, text string) {
		addresses, names := []uint64{0x1000, 0x1008}, make([]string, 2)
		require.NoError(t, parsePerfMap(strings.NewReader(text), false, addresses, names))
		for _, name := range names {
			require.True(t, strings.Contains(text, name) && len(name) <= maxJITName)
			line := v8Line(name)
			require.Equal(t, name == "", line.Function == "")
			require.GreaterOrEqual(t, line.Line, 0)
		}
		require.NoError(t, parsePerfMap(strings.NewReader(text+"\n1008 1 latest\n"), false, addresses, names))
		require.Equal(t, "latest", names[1])
	})
}

func FuzzXZ(f *testing.F) {
	f.Add([]byte(elftest.Run(f, "xz -c --block-size=200 testdata/lines.c")))
	f.Fuzz(func(t *testing.T, stream []byte) {
		image, err := decompressXZ(stream)
		require.LessOrEqual(t, len(image), maxMiniDebugBytes)
		require.True(t, err == nil || image == nil)
	})
}

func FuzzDemangle(f *testing.F) {
	for _, symbol := range []string{doubling(3), copying(5), "_ZN4shop5tallyEiPPc.cold", "_ZNSt6vectorIiE5clearEv@plt", "_RINvCs15kBYyAo9fc_5words5tallyTlB2_EE"} {
		f.Add(symbol)
	}
	f.Fuzz(func(t *testing.T, symbol string) {
		requireBounded(t, symbol)
		isRust(symbol)
	})
}

// FuzzDWARF changes the sections alone, so that no input is spent on ELF headers.
func FuzzDWARF(f *testing.F) {
	names := []string{".debug_info", ".debug_abbrev", ".debug_line", ".debug_addr", ".debug_rnglists", ".debug_str"}
	for _, version := range []string{"4", "5"} {
		file := elftest.Open(f, elftest.Build(f, "clang-19 -O1 -ffunction-sections -shared -nostdlib -fuse-ld=lld -Wl,--section-start=.text=0x100000 OUT testdata/lines.c -gdwarf-"+version))
		var seed [][]byte
		for _, name := range names {
			s, _ := file.Section(name)
			seed = append(seed, bytes.Clone(file.Cursor(s.Offset, s.Size, 0).Bytes(s.Size)))
		}
		f.Add(seed[0], seed[1], seed[2], seed[3], seed[4], seed[5])
	}
	f.Fuzz(func(t *testing.T, info, abbrevs, lines, addresses, ranges, texts []byte) {
		var sections parts
		for i, data := range [][]byte{info, abbrevs, lines, addresses, ranges, texts} {
			sections = append(sections, elftest.Part{Name: names[i], Data: data})
		}
		requireNamed(t, elftest.Craft(t, sections...), elftest.Text, elftest.Text+5, elftest.Text+17, elftest.Text+24)
	})
}

// FuzzDebugLink checks that no name leads the collector out of its debug directory.
func FuzzDebugLink(f *testing.F) {
	f.Add("../../etc/shadow", "../..00")
	f.Fuzz(func(t *testing.T, name, id string) {
		search := debugSearch{directories: []string{"/debug"}, waiter: slowio.Blocking(patience)}
		for _, c := range append(search.under(name), search.byBuildID(id)...) {
			require.True(t, strings.HasPrefix(c.path+"/", "/debug/") && !strings.Contains(c.path+"/", "/../"), c.path)
		}
		search.object = Object{Path: "/program", File: elftest.Craft(t,
			elftest.Part{Name: ".gnu_debuglink", Data: []byte(name)}, elftest.Part{Name: ".gnu_debugaltlink", Data: []byte(name + "\x00" + id)})}
		search.directories = []string{t.TempDir()}
		separate, _, _ := search.separate()
		supplement, _ := search.supplement(search.object.File, "/program")
		require.True(t, separate == nil && supplement == nil)
	})
}
