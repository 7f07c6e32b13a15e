package unwind

import (
	"debug/elf"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

type words map[uint64]uint64

func (w words) Word(address uint64) (uint64, bool) {
	value, ok := w[address]
	return value, ok
}

// oneFile is a file that is loaded at its ELF addresses.
type oneFile struct{ *elffile.File }

func (f oneFile) Code(pc uint64) (Code, bool) {
	start, limit, _ := f.Text()
	return Code{File: f.File, Address: pc}, pc >= start && pc < limit
}

func assemble(t testing.TB, name, target string) string {
	return elftest.Build(t, "clang-19 -nostdlib -static -fuse-ld=lld -Wl,--eh-frame-hdr --target="+target+"-linux-gnu OUT testdata/"+name+"_"+target+".s")
}

func pcs(frames []Frame) (list []uint64) {
	for _, f := range frames {
		list = append(list, f.PC)
	}
	return list
}

func TestWalkEndsWithItsReason(t *testing.T) {
	f := elftest.Open(t, assemble(t, "chain", "x86_64"))
	at := func(name string) uint64 { return elftest.Function(t, f, name).Address }
	leaf, middle, entry := at("leaf"), at("in_middle"), at("in_start")
	const sp, trampoline = 0x7000, 0xe000
	hijacks := []Hijack{{Slot: sp - 64, Return: entry}, {Slot: sp, Return: middle}}
	whole := []uint64{leaf, middle - 1, entry - 1}
	for name, c := range map[string]struct {
		pc, sp  uint64
		stack   words
		hijacks []Hijack
		limit   int
		want    []uint64
		end     string
	}{
		"whole":             {leaf, sp, words{sp: middle, sp + 32: entry}, nil, 3, whole, "complete"},
		"too deep":          {leaf, sp, words{sp: middle, sp + 32: entry}, nil, 2, whole[:2], "depth_limit"},
		"short copy":        {leaf, sp, words{sp: middle}, nil, 9, whole[:2], "stack_not_copied"},
		"smashed":           {leaf, sp, words{sp: 0x41}, nil, 9, whole[:1], "no_mapping"},
		"return probe":      {leaf, sp, words{sp: trampoline, sp + 32: entry}, hijacks, 9, whole, "complete"},
		"unknown probe":     {leaf, sp, words{sp: trampoline}, hijacks[:1], 9, whole[:1], "return_probe"},
		"in the trampoline": {trampoline, sp + 8, words{sp + 32: entry}, hijacks, 9, whole[1:], "complete"},
	} {
		t.Run(name, func(t *testing.T) {
			in := &Input{Memory: c.stack, Space: oneFile{f}, Trampoline: trampoline, Hijacks: c.hijacks, MaxFrames: c.limit}
			in.Registers.PC = c.pc
			in.Registers.Set(amd64SP, c.sp)
			u := New(Options{Machine: elf.EM_X86_64})
			frames, end := u.Walk(in, nil)
			require.Equal(t, c.want, pcs(frames))
			require.Equal(t, c.end, end.String())
			require.Zero(t, testing.AllocsPerRun(10, func() { u.Walk(in, frames[:0]) }))
		})
	}
	u := New(Options{Machine: elf.EM_X86_64})
	require.Equal(t, Rule{Kind: RuleSP, CFAOffset: 32, ReturnOffset: -8}, u.Rule(Code{f, middle - 1}))
	require.Equal(t, Rule{Kind: RuleEnd}, u.Rule(Code{f, entry - 1}))
	start, end, ok := u.Bounds(f, leaf)
	require.Equal(t, []any{leaf, leaf + 1, true}, []any{start, end, ok})
}

func TestARM64FollowsTheLinkRegisterAndStripsSignatures(t *testing.T) {
	f := elftest.Open(t, assemble(t, "chain", "aarch64"))
	at := func(name string) uint64 { return elftest.Function(t, f, name).Address }
	const sp, signature = 0x7000, 0x2b << 48
	in := &Input{Space: oneFile{f}, MaxFrames: 9, Memory: words{
		sp: sp + 64, sp + 8: at("in_middle") | signature,
		sp + 64: 0, sp + 72: at("in_start") | signature,
	}}
	in.Registers.PC = at("leaf")
	in.Registers.Set(arm64SP, sp)
	in.Registers.Set(arm64FP, sp)
	in.Registers.Set(arm64LR, at("in_bare"))
	frames, end := New(Options{Machine: elf.EM_AARCH64}).Walk(in, nil)
	require.Equal(t, []uint64{at("leaf"), at("in_bare") - 1, at("in_middle") - 1, at("in_start") - 1}, pcs(frames))
	require.Equal(t, Complete, end)
}

func TestRulesStayWithinTheBudget(t *testing.T) {
	const budget = 128 << 10
	f, small, large := elftest.Open(t, elftest.Libc(t)), New(Options{CacheBytes: budget}), New(Options{})
	for address, limit, _ := f.Text(); address < limit; address += 101 {
		require.Equal(t, large.Rule(Code{f, address}), small.Rule(Code{f, address}))
		require.LessOrEqual(t, small.Stats().CacheBytes, int64(budget))
	}
	require.Greater(t, large.Stats().CacheBytes, int64(budget))
	large.Forget(f)
	require.Zero(t, large.Stats().CacheBytes)
}

func TestRowsAgreeWithReadelfOnAllOfLibc(t *testing.T) {
	names := strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 ra")
	path := elftest.Libc(t)
	o := New(Options{}).object(elftest.Open(t, path))
	if o.arch.machine == elf.EM_AARCH64 {
		names = nil
		for i := range arm64LR {
			names = append(names, fmt.Sprint("x", i))
		}
		names = append(names, "ra", "sp")
	}
	var (
		columns []string
		row     cfi.Row
		rows    int
		end     uint64
	)
	for line := range strings.Lines(elftest.Run(t, "readelf --debug-dump=frames-interp,no-follow-links "+path)) {
		var fields []string
		for _, field := range strings.Fields(line) {
			if field[0] != '(' {
				fields = append(fields, field)
			}
		}
		switch {
		case len(fields) < 3:
		case fields[0] == "LOC":
			columns = fields
		case len(fields[0]) != 16:
			_, limit, _ := strings.Cut(fields[len(fields)-1], "..")
			end, _ = strconv.ParseUint(limit, 16, 64)
		default:
			address, err := strconv.ParseUint(fields[0], 16, 64)
			require.NoError(t, err)
			if address >= end {
				continue
			}
			require.NoError(t, o.lookup(address, &row), line)
			got := map[string]string{"CFA": "exp"}
			if row.CFA.How == cfi.IsRegister {
				got["CFA"] = fmt.Sprintf("%s%+d", names[row.CFA.Register], row.CFA.Offset)
			}
			for i, name := range names {
				l := row.Registers[i]
				got[name] = [...]string{
					cfi.Same: "u", cfi.Undefined: "u", cfi.AtExpression: "exp", cfi.IsExpression: "vexp",
					cfi.AtOffset: fmt.Sprintf("c%+d", l.Offset), cfi.IsOffset: fmt.Sprintf("v%+d", l.Offset),
					cfi.IsRegister: fmt.Sprint("r", l.Register),
				}[l.How]
			}
			for i, column := range columns {
				if rule, followed := got[column]; followed {
					if fields[i] == "s" {
						fields[i] = "u"
					}
					require.Equal(t, fields[i], rule, line)
				}
			}
			rows++
		}
	}
	t.Log(rows, "rows")
	require.Greater(t, rows, 10000)
}

// everywhere is a stack in which each word points into code.
type everywhere uint64

func (e everywhere) Word(address uint64) (uint64, bool) { return uint64(e) + address%61, true }

func FuzzWalk(f *testing.F) {
	for _, path := range []string{assemble(f, "chain", "x86_64"), assemble(f, "chain", "aarch64"), elftest.Build(f, "gcc -O2 -s -Wl,-z,noseparate-code OUT testdata/tour.c")} {
		elftest.Damage(elftest.Read(f, path), 40, func(image []byte) { f.Add(image) })
	}
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := elffile.FromBytes(image)
		if err != nil {
			return
		}
		u := New(Options{Machine: file.Machine()})
		for i := range uint64(40) {
			in := &Input{Memory: everywhere(file.Entry() + i), Space: oneFile{file}, MaxFrames: 8}
			in.Registers = Registers{PC: file.Entry() - 200 + 11*i, Known: 1<<32 - 1}
			frames, _ := u.Walk(in, nil)
			require.LessOrEqual(t, len(frames), in.MaxFrames)
		}
	})
}
