package symbolize

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func openRoot(t *testing.T, dir string) *rootfs.Root {
	root, err := rootfs.Open(dir)
	require.NoError(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func describe(frame *profile.Frame) string {
	var parts []string
	for _, l := range frame.Lines {
		if l.File != "" {
			l.Function += fmt.Sprintf("@%s:%d", filepath.Base(l.File), l.Line)
		}
		parts = append(parts, l.Function)
	}
	return strings.Join(parts, " ")
}

func TestEveryWayToShipAProgramGivesTheSameNames(t *testing.T) {
	const (
		whole   = "inlined@lines.c:5 hidden@lines.c:11"
		split   = "objcopy --only-keep-debug P P.debug; objcopy -S --add-gnu-debuglink=P.debug P; "
		byID    = "usr/lib/debug/.build-id/ab"
		fixedID = "gcc -Wl,--build-id=0xabcdef01"
	)
	for name, c := range map[string]struct{ build, then, want, refused string }{
		"bfd":            {"gcc", "", whole, ""},
		"bfd, no PIE":    {"gcc -no-pie", "", whole, ""},
		"lld":            {"clang-19 -fuse-ld=lld", "", whole, ""},
		"lld, no PIE":    {"clang-19 -fuse-ld=lld -no-pie", "", whole, ""},
		"zlib":           {"gcc", "objcopy --compress-debug-sections=zlib P", whole, ""},
		"old zlib":       {"gcc", "objcopy --compress-debug-sections=zlib-gnu P", whole, ""},
		"zstd":           {"gcc", "llvm-objcopy-19 --compress-debug-sections=zstd P", whole, ""},
		"debug link":     {"gcc -Wl,--build-id=none", split, whole, ""},
		"build id":       {fixedID, split + "mkdir -p D/" + byID + "; mv P.debug D/" + byID + "/cdef01.debug", whole, ""},
		"dwz":            {"gcc", "cp P P.twin; dwz -m D/common -M common P P.twin", whole, ""},
		"dwo 4":          {"gcc -gdwarf-4 -gsplit-dwarf", "", whole, ""},
		"dwo 5":          {"gcc -gdwarf-5 -gsplit-dwarf", "", whole, ""},
		"GNU's dwp":      {"gcc -gdwarf-4 -gsplit-dwarf", "dwp -e P; rm P-lines.dwo", whole, ""},
		"no dwo":         {"gcc -gsplit-dwarf", "rm P-lines.dwo", "hidden@lines.c:5", "no_split_dwarf"},
		"wrong dwo":      {"gcc -gsplit-dwarf", "gcc -g -gsplit-dwarf -o P.other testdata/lines.c; mv P.other-lines.dwo P-lines.dwo", "hidden@lines.c:5", "no_split_dwarf"},
		"chroot":         {"gcc", split + "mkdir D/empty", whole, ""},
		"mini":           {"gcc", "objcopy --only-keep-debug P P.mini; xz -9 --block-size=1000 P.mini; objcopy -S --add-section .gnu_debugdata=P.mini.xz P", "hidden", ""},
		"stripped":       {"gcc -rdynamic", "strip P", "", ""},
		"wrong CRC":      {"gcc -Wl,--build-id=none", split + "truncate -s +1 P.debug", "", "bad_debug_file"},
		"wrong build id": {"gcc", split + fixedID + " -g -o P.debug testdata/lines.c", "", "bad_debug_file"},
		"truncated":      {"gcc", split + "truncate -s 100 P.debug", "", "bad_debug_file"},
		"FIFO":           {"gcc", split + "rm P.debug; mkfifo P.debug", "", "bad_debug_file"},
		"link outside":   {"gcc", split + "mv P.debug P.real; ln -s P.real P.debug", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			program := elftest.Build(t, c.build+" -O1 -g OUT testdata/lines.c")
			address := elftest.Function(t, elftest.Open(t, program), "after_call").Address - 1
			for line := range strings.SplitSeq(strings.NewReplacer("P", program, "D/", filepath.Dir(program)+"/").Replace(c.then), ";") {
				if strings.TrimSpace(line) != "" {
					elftest.Run(t, line)
				}
			}
			s := New(Options{})
			defer s.Close()
			o := Object{File: elftest.Open(t, program), Path: "/program", Root: openRoot(t, filepath.Dir(program))}
			if name == "chroot" {
				o.Path, o.Root = program, openRoot(t, filepath.Dir(program)+"/empty")
			}
			if c.want == "" {
				c.want = fmt.Sprintf("program+%#x", address)
			}
			require.Equal(t, c.want, describe(s.Object(o, []uint64{address})[0]))
			refused := map[string]int64{c.refused: 1}
			delete(refused, "")
			require.Equal(t, refused, s.Stats().Refused)
			s.Forget(o.File)
			require.Zero(t, s.Stats().CacheBytes)
		})
	}
}

func TestStubsAreNamedForTheirTarget(t *testing.T) {
	for _, build := range []string{"gcc", "gcc -Wl,-z,ibtplt", "clang-19 -fuse-ld=lld", "clang-19 -fuse-ld=lld --target=aarch64-linux-gnu -nostdlib -shared"} {
		f := elftest.Open(t, elftest.Build(t, build+" OUT testdata/lines.c"))
		s, ok := f.Section(".plt.sec")
		if !ok {
			s, _ = f.Section(".plt")
		}
		require.Equal(t, "puts@plt", describe(New(Options{}).Object(Object{File: f}, []uint64{s.Address + s.Size - 6})[0]), build)
	}
}

func TestStrippedGoProgramsHaveLinesAndInlinedCalls(t *testing.T) {
	for _, flags := range []string{"", "-buildmode=pie -ldflags=-linkmode=external"} {
		program := elftest.Build(t, "go build "+flags+" OUT testdata/goinline/main.go")
		offset, err := strconv.ParseUint(elftest.Run(t, program), 10, 64)
		require.NoError(t, err)
		address := elftest.Function(t, elftest.Open(t, program), "main.outer").Address + offset
		for _, strip := range []string{"--strip-all", "--strip-sections"} {
			elftest.Run(t, "llvm-objcopy-19 "+strip+" "+program)
			frame := New(Options{}).Object(Object{File: elftest.Open(t, program)}, []uint64{address})[0]
			require.Equal(t, "main.inlined@main.go:16 main.outer@main.go:19", describe(frame))
			require.Equal(t, profile.FrameGo, frame.Kind)
		}
	}
}

func TestReadableNames(t *testing.T) {
	for symbol, want := range map[string]string{
		"_ZN4shop5tallyEiPPc.cold":            "shop::tally",
		"_ZNSt6vectorIiE5clearEv@plt":         "std::vector<int>::clear@plt",
		"parse.part.0":                        "parse",
		"_ZN5words5tally17h0123456789abcdefE": "words::tally",
		"_RNvCs15kBYyAo9fc_5words5tally":      "words::tally",
		"_Z_is_not_mangled":                   "_Z_is_not_mangled",
	} {
		require.Equal(t, want, readable(symbol).Function)
		require.Equal(t, want == "words::tally", isRust(symbol), symbol)
	}
}

func TestPerfMap(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/tmp", 0o700))
	text := "1000 100 old\nnonsense\n0x1000 0x20 JS:*fib /app/a.js:3:14\n" + strings.Repeat("x", 2*maxLineBytes) + "\n2000 10 half writ"
	require.NoError(t, os.WriteFile(dir+"/tmp/perf-1.map", []byte(text), 0o600))
	require.NoError(t, unix.Mkfifo(dir+"/tmp/perf-2.map", 0o600))
	require.NoError(t, os.Symlink(dir+"/tmp/perf-1.map", dir+"/tmp/perf-3.map"))
	owner := os.Getuid()
	if owner == 0 { // Root's maps are always trusted.
		owner = 1234
		require.NoError(t, os.Chown(dir+"/tmp/perf-1.map", owner, -1))
	}
	info, err := os.Stat(dir + "/tmp/perf-1.map")
	require.NoError(t, err)
	s, good := New(Options{}), JIT{Root: openRoot(t, dir), PID: 1, UID: uint32(owner), Started: info.ModTime(), Executable: "/bin/node"}
	var names []string
	for _, frame := range s.PerfMap(good, []uint64{0x1020, 0x1000, 0x1100, 0x2000}) {
		names = append(names, describe(frame))
	}
	require.Equal(t, []string{"old", "fib@a.js:3", "[anonymous]", "[anonymous]"}, names)

	fifo, link, foreign, stale := good, good, good, good
	fifo.PID, link.PID, foreign.UID, stale.Started = 2, 3, good.UID+1, good.Started.Add(2*clockSlack)
	for _, j := range []JIT{fifo, link, foreign, stale} {
		require.Equal(t, "[anonymous]", describe(s.PerfMap(j, []uint64{0x1000})[0]))
	}
	require.Equal(t, map[string]int64{"bad_perf_map": 1, "foreign_perf_map": 1, "stale_perf_map": 1}, s.Stats().Refused)
}

func FuzzObject(f *testing.F) {
	const small = " -O1 -shared -nostdlib -fuse-ld=lld OUT testdata/lines.c"
	for _, flags := range []string{"-gdwarf-4", "-gdwarf-5", "-g -gz=zlib", "-g -gz=zstd"} {
		elftest.Damage(elftest.Read(f, elftest.Build(f, "clang-19 "+flags+small)), 30, func(image []byte) { f.Add(image) })
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		if file, err := elffile.FromBytes(image); err == nil {
			start, _, _ := file.Text()
			requireNamed(t, file, start, start+5, start+9, start+30, start+70)
		}
	})
}

func requireNamed(t *testing.T, file *elffile.File, addresses ...uint64) {
	s := New(Options{})
	defer s.Close()
	for _, frame := range s.Object(Object{File: file}, addresses) {
		require.NotEmpty(t, frame.Lines[0].Function)
	}
	require.Zero(t, s.Stats().Refused["parser_panic"])
}

// FuzzGoTable overwrites part of a real program's table.
func FuzzGoTable(f *testing.F) {
	program := elftest.Build(f, "go build -ldflags=-w OUT testdata/goinline/main.go")
	image, file := elftest.Read(f, program), elftest.Open(f, program)
	table, _ := file.Section(".gopclntab")
	outer := elftest.Function(f, file, "main.outer").Address
	for offset := uint32(0); offset < 80; offset += 8 {
		f.Add(offset, []byte{0xff, 0x7f, 1})
	}
	f.Fuzz(func(t *testing.T, offset uint32, patch []byte) {
		damaged := append([]byte(nil), image...)
		copy(damaged[table.Offset+uint64(offset)%table.Size:], patch)
		if file, err := elffile.FromBytes(damaged); err == nil {
			requireNamed(t, file, file.Entry(), outer+15)
		}
	})
}
