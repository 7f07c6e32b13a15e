package stacks_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// Other programs' BPF may go at any time. The kernel names neither its own trampolines, nor arm64's marks for code and data.
var unnamed = regexp.MustCompile(`\[bpf]|\[__builtin__| \$[xd]`)

//test:arm64
func TestKernelFramesAreNamedAsInKallsyms(t *testing.T) {
	list, err := os.ReadFile("/proc/kallsyms")
	require.NoError(t, err)
	aliases := map[uint64][]string{}
	var addresses []uint64
	for line := range strings.Lines(string(list)) {
		if f := strings.Fields(line); !unnamed.MatchString(line) {
			address, err := strconv.ParseUint(f[0], 16, 64)
			require.NoError(t, err)
			aliases[address] = append(aliases[address], strings.Split(f[2], ".")[0]+strings.Join(f[3:], ""))
			if strings.HasPrefix(f[2], "vfs_") && f[1] == "T" || len(f) > 3 && f[1] == "t" && len(addresses) < 500 {
				addresses = append(addresses, address)
			}
		}
	}
	require.Greater(t, len(addresses), 32, "more than one batch")
	s := symbolize.New(symbolize.Options{})
	defer s.Close()
	for i, frame := range s.Kernel(addresses) {
		assert.Contains(t, aliases[addresses[i]], strings.Split(frame.Lines[0].Function, ".")[0]+frame.Lines[0].File)
		assert.Zero(t, frame.Address)
	}
	assert.Equal(t, []profile.Line{{Function: "[kernel]"}}, s.Kernel([]uint64{0x1000})[0].Lines)
	assert.Empty(t, s.Stats().Refused)
}

func TestBPFProgramsAreNamedAsTheyComeAndGo(t *testing.T) {
	s := symbolize.New(symbolize.Options{})
	defer s.Close()
	for _, name := range []string{"first", "successor"} {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
			Name: name, Type: ebpf.SocketFilter, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
		})
		require.NoError(t, err)
		info, err := program.Info()
		require.NoError(t, err)
		starts, _ := info.JitedKsymAddrs()
		require.NotEmpty(t, starts)
		line := s.Kernel([]uint64{uint64(starts[0]) + 4})[0].Lines[0]
		assert.Equal(t, "bpf_prog_"+info.Tag+"_"+name, line.Function)
		assert.Equal(t, "[bpf]", line.File)
		require.NoError(t, program.Close())
	}
}
