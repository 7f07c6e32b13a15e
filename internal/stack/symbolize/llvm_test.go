package symbolize

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// pack puts a program's .dwo files in a .dwp file, and deletes them.
func pack(t *testing.T, program string) {
	elftest.Run(t, "llvm-dwp-19 -e "+program+" -o "+program+".dwp")
	units, err := filepath.Glob(filepath.Dir(program) + "/*.dwo")
	require.NoError(t, err)
	require.Len(t, units, 2)
	for _, unit := range units {
		require.NoError(t, os.Remove(unit))
	}
}

func TestFramesAgreeWithLLVM(t *testing.T) {
	for name, build := range map[string]string{
		"libc":         "",
		"gcc 4":        "g++ -O2 -gdwarf-4 OUT testdata/containers.cc",
		"gcc 5 LTO":    "g++ -O2 -gdwarf-5 -flto OUT testdata/containers.cc",
		"clang 4":      "clang++-19 -O2 -gdwarf-4 -gdwarf64 OUT testdata/containers.cc",
		"clang 5 zstd": "clang++-19 -O2 -gdwarf-5 -gz=zstd -fuse-ld=lld -ffunction-sections -Wl,--gc-sections OUT testdata/containers.cc",
		"gcc 4 dwo":    "g++ -O2 -gdwarf-4 -gsplit-dwarf OUT testdata/second.cc testdata/containers.cc",
		"gcc 5 dwo":    "g++ -O2 -gdwarf-5 -gsplit-dwarf OUT testdata/second.cc testdata/containers.cc",
		"gcc 4 dwp":    "g++ -O2 -gdwarf-4 -gsplit-dwarf OUT testdata/second.cc testdata/containers.cc",
		"clang 4 dwp":  "clang++-19 -O2 -gdwarf-4 -gsplit-dwarf OUT testdata/second.cc testdata/containers.cc",
		"clang 5 dwo":  "clang++-19 -O2 -gdwarf-5 -gdwarf64 -gsplit-dwarf OUT testdata/second.cc testdata/containers.cc",
		"clang 5 dwp":  "clang++-19 -O2 -gdwarf-5 -gsplit-dwarf -ffunction-sections OUT testdata/second.cc testdata/containers.cc",
		"rust":         "rustc -O -g OUT testdata/words.rs",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file := elftest.Libc(t)
			if build != "" {
				file = elftest.Build(t, build)
			}
			if strings.HasSuffix(name, "dwp") {
				pack(t, file)
			}
			f, s := elftest.Open(t, file), New(Options{})
			defer s.Close()
			o := Object{File: f, Path: file, Root: openRoot(t, "/")}
			s.Object(o, []uint64{0})
			withSymbols := cmp.Or(s.objects[f].sources.separate, f)
			functions, err := withSymbols.Functions(func([]byte) bool { return true })
			require.NoError(t, err)
			functions = slices.DeleteFunc(functions, func(s elffile.Symbol) bool { return s.Size == 0 })
			starts := map[string][]uint64{}
			for _, function := range functions {
				starts[function.Name] = append(starts[function.Name], function.Address)
			}
			random, addresses := rand.New(rand.NewPCG(1, 2)), make([]uint64, 10000)
			var input bytes.Buffer
			for i := range addresses {
				function := functions[random.IntN(len(functions))]
				addresses[i] = function.Address + random.Uint64N(function.Size)
				fmt.Fprintf(&input, "%#x\n", addresses[i])
			}
			if id, _, _ := f.IDs(); withSymbols != f {
				// LLVM reads a debug file's symbols only if it is given that file.
				file = fmt.Sprintf("%s/.build-id/%s/%s.debug", systemDebugDirectory, id[:2], id[2:])
			}
			llvm := exec.Command("llvm-symbolizer-19", "--no-demangle", "--no-debuginfod", "--output-style=JSON", "--obj="+file)
			llvm.Stdin = &input
			output, err := llvm.Output()
			require.NoError(t, err)

			answers := json.NewDecoder(bytes.NewReader(output))
			var differ, inlined int
			for _, frame := range s.Object(o, addresses) {
				var want struct {
					Symbol []struct {
						FunctionName, FileName string
						Line                   int
					}
				}
				require.NoError(t, answers.Decode(&want))
				same := len(want.Symbol) == len(frame.Lines)
				for i := 0; same && i < len(frame.Lines); i++ {
					ours, theirs := frame.Lines[i], want.Symbol[i]
					name, other := cmp.Or(ours.SystemName, ours.Function), string(bytes.Split([]byte(theirs.FunctionName), []byte("@"))[0])
					// Of a function's several symbols, LLVM picks the last and we the plainest.
					alias := i == len(frame.Lines)-1 && slices.ContainsFunc(starts[name], func(a uint64) bool { return slices.Contains(starts[other], a) })
					// Without a line, LLVM falls back on a file symbol.
					same = (name == other || alias) && ours.Line == theirs.Line &&
						(path.Clean(ours.File) == path.Clean(theirs.FileName) || ours.File == "" && theirs.Line == 0)
				}
				if len(frame.Lines) > 1 {
					inlined++
				}
				if !same {
					if differ++; differ < 4 {
						t.Logf("%#x: %+v\nLLVM: %+v", frame.Address, frame.Lines, want.Symbol)
					}
				}
			}
			t.Log(differ, "differ;", inlined, "are inlined;", s.Stats())
			require.LessOrEqual(t, differ, len(addresses)/1000)
			require.Greater(t, inlined, len(addresses)/20)
			require.Empty(t, s.Stats().Refused)
		})
	}
}
