package uprobe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

func open(t *testing.T, path string) *elffile.File {
	f, err := os.Open(path)
	require.NoError(t, err)
	file, err := elffile.New(f)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// assemble builds a library of functions, and returns the address of each label.
func assemble(t *testing.T, target string, functions map[string]string) (*Code, map[string]uint64) {
	var source strings.Builder
	for name, body := range functions {
		source.WriteString(strings.ReplaceAll(".globl NAME\n.type NAME,%function\nNAME:\n"+body+"\n.size NAME,.-NAME\n", "NAME", name))
	}
	path := filepath.Join(t.TempDir(), "lib.so")
	cmd := exec.Command("clang-19", "--target="+target+"-linux-gnu", "-shared", "-nostdlib", "-fuse-ld=lld", "-x", "assembler", "-o", path, "-")
	cmd.Stdin = strings.NewReader(source.String())
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)

	file, labels := open(t, path), map[string]uint64{}
	for _, table := range file.SymbolTables() {
		require.NoError(t, table.Each(func(e elffile.Entry) { labels[string(table.Name(e))] = e.Address }))
	}
	return NewCode(file), labels
}

func TestTheEntryMovesOnlyWhereThatIsProvablySafe(t *testing.T) {
	for name, c := range map[string]struct {
		body     string
		maxStack uint64
		want     Point
	}{
		"push first":            {"here: push %rbx; pop %rbx; ret", 0, Point{}},
		"test then jump":        {"endbr64; test %rdi,%rdi; here: je 1f; nop; 1: ret", 0, Point{}},
		"other registers":       {"mov %rdi,%rax; xor %esi,%esi; here: push %r12; ret", 0, Point{}},
		"stack moved":           {"sub $24,%rsp; here: call 1f; 1: ret", 64, Point{StackBytes: 24}},
		"stack must not move":   {"here: sub $24,%rsp; call 1f; 1: ret", 0, Point{Stepped: true}},
		"argument changed":      {"here: add $8,%rdi; push %rbx; ret", 0, Point{Stepped: true}},
		"argument moved":        {"mov %rdi,%rsi; xor %edi,%edi; here: push %rbx; ret", 0, Point{moved: [4]uint8{2}}},
		"argument cut":          {"here: mov %edi,%esi; xor %edi,%edi; push %rbx; ret", 0, Point{Stepped: true}},
		"copy changed":          {"here: mov %rdi,%rsi; xor %edi,%edi; shl $1,%rsi; push %rbx; ret", 0, Point{Stepped: true}},
		"frame pointer changed": {"here: mov %rsp,%rbp; push %rbx; ret", 0, Point{Stepped: true}},
		"head of a loop":        {"here: test %rdi,%rdi; 1: push %rbx; jne 1b; ret", 0, Point{Stepped: true}},
		"jump into an operand":  {"here: test %rdi,%rdi; je 1f+1; 1: mov $0xc3,%eax; ret", 0, Point{Stepped: true}},
		"vector instruction":    {"here: vpor %xmm1,%xmm2,%xmm0; push %rbx; ret", 0, Point{Stepped: true, hazard: errVector}},
		"not code":              {"here: test %rdi,%rdi; je 1f; .byte 6; 1: ret", 0, Point{Stepped: true}},
	} {
		code, at := assemble(t, "x86_64", map[string]string{"f": c.body})
		c.want.Address = at["here"]
		assert.Equal(t, c.want, code.Entry(at["f"], 1, c.maxStack), name)
	}
}

func TestAVectorInstructionIsNeverProbed(t *testing.T) {
	for body, want := range map[string]Point{
		"vpbroadcastb %esi,%ymm16; here: mov %rdi,%rax; mov %al,(%rdi); ret":  {Stepped: true},
		"vmovdqu %xmm0,%fs:8; mov %rdi,%rax; vzeroupper; here: je 1f; 1: ret": {},
		"here: vzeroupper; 1: vpor %xmm1,%xmm2,%xmm0; jne 1b; ret":            {Stepped: true, hazard: errVector},
		"here: vzeroupper; ret; .byte 6":                                      {Stepped: true, hazard: errVector},
	} {
		code, at := assemble(t, "x86_64", map[string]string{"f": body})
		want.Address = at["here"]
		assert.Equal(t, want, code.Entry(at["f"], 0, 0), body)
		assert.Equal(t, want, code.First(at["f"]), body)
		_, err := SiteAt(code.file, want.ForReturn(), 0)
		assert.Equal(t, want.hazard, err, body)
	}
}

func TestNoEntryIsACallWhereThereMayBeAShadowStack(t *testing.T) {
	const marked = `; .pushsection .note.gnu.property,"a",@note; .p2align 3; .long 4, 16, 5; .asciz "GNU"; .long 0xc0000002, 4, 2, 0; .popsection`
	for body, want := range map[string]Point{
		"here: call 1f; 1: ret":                       {},
		"here: call 1f; 1: ret" + marked:              {hazard: errCall},
		"here: sub $8,%rsp; call 1f; 1: ret" + marked: {Stepped: true},
	} {
		code, at := assemble(t, "x86_64", map[string]string{"f": body})
		want.Address = at["here"]
		assert.Equal(t, want, code.Entry(at["f"], 0, 64), body)
	}
}

func TestExitsFollowTailCallsThroughThePLT(t *testing.T) {
	for target, functions := range map[string]map[string]string{
		"x86_64": {
			"f":      "test %rdi,%rdi; je 1f; vpxor %ymm0,%ymm0,%ymm0; call unused@PLT; first: ret; 1: jl 2f; jmp g@PLT; 2: jmp abort@PLT",
			"g":      "jne 1f; second: ret; 1: copy: jmp memset@PLT",
			"unused": "ret",
		},
		"aarch64": {
			"f":      "cbz x0, 1f\n bl unused\n first: ret\n 1: b.lt 2f\n b g\n 2: b abort",
			"g":      "tbz x0, 1, 1f\n second: ret\n 1: copy: b memset",
			"unused": "ret",
		},
	} {
		code, at := assemble(t, target, functions)
		exits, err := code.Exits(at["f"])
		require.NoError(t, err)
		inArgument := map[uint64]bool{}
		for _, exit := range exits {
			inArgument[exit.Address] = exit.ResultInArgument
		}
		assert.Equal(t, map[uint64]bool{at["first"]: false, at["second"]: false, at["copy"]: true}, inArgument, target)

		assert.Equal(t, []string{"abort"}, code.TailCalls(at["f"]))

		call, err := code.CallBefore(at["first"])
		require.NoError(t, err)
		assert.Less(t, at["first"]-call.Address, uint64(6))
		_, err = code.CallBefore(at["second"])
		assert.Error(t, err)
	}
}

func TestEveryChoiceOfAResolverIsAnImplementation(t *testing.T) {
	for target, resolver := range map[string]string{
		"x86_64":  "lea near(%rip),%rax; lea 1f(%rip),%rcx; 1: mov far@GOTPCREL(%rip),%rdx; cmove %rdx,%rax; ret; .hidden near",
		"aarch64": "adrp x0, near\n adrp x1, :got:far\n add x0, x0, :lo12:near\n ldr x1, [x1, :got_lo12:far]\n ret\n .hidden near",
	} {
		code, at := assemble(t, target, map[string]string{"resolver": resolver, "near": "ret", "far": "ret", "other": "ret"})
		assert.Equal(t, []uint64{at["near"], at["far"]}, code.Implementations(at["resolver"]), target)
	}
}

// A wrong length could put a breakpoint within an instruction.
func TestInstructionLengthsAgreeWithObjdumpOnLibc(t *testing.T) {
	const libc = "/lib/x86_64-linux-gnu/libc.so.6"
	listing, err := exec.Command("objdump", "-d", "-j", ".text", "--insn-width=15", libc).Output()
	require.NoError(t, err)
	agreed, unknown := 0, 0
	for lines := bufio.NewScanner(bytes.NewReader(listing)); lines.Scan(); {
		fields := strings.Split(lines.Text(), "\t")
		if len(fields) != 3 {
			continue
		}
		var code []byte
		for digits := range strings.FieldsSeq(fields[1]) {
			b, err := strconv.ParseUint(digits, 16, 8)
			require.NoError(t, err)
			code = append(code, byte(b))
		}
		in, err := decodeX86(binary.LittleEndian.AppendUint64(code, 0), 0)
		switch {
		case err != nil:
			unknown++
		case code[0] == 0x9b: // objdump joins fwait to what follows.
		default:
			require.Len(t, code, int(in.length), lines.Text())
			agreed++
		}
	}
	assert.Greater(t, agreed, 100000)
	assert.Less(t, unknown, agreed/1000)
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{"\xc5", "\x62\xf1", "\x41", "\x0f", "\xc4\xe3\x79\x0f\x04\x25\x00\x00\x00\x00\x01", "\xf3\x0f\x1e\xfa"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		for _, decode := range []func([]byte, uint64) (instruction, error){decodeX86, decodeARM64} {
			if len(code) == 0 {
				return
			}
			if in, err := decode(code, 0); err == nil {
				require.True(t, in.length > 0 && in.length <= uint64(len(code)))
			}
		}
	})
}
