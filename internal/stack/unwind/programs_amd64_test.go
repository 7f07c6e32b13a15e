package unwind

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// call is a frame on the true stack, which is known from watching every instruction.
type call struct{ slot, resume, framePC uint64 }

func TestEveryInstructionGivesTheTrueStack(t *testing.T) {
	for _, c := range []struct {
		build string
		// whole is the share of instructions whose stack must be whole and true.
		whole float64
	}{
		{"gcc -O2", 1},
		{"gcc -O0 -static", 1},
		{"gcc -O2 -g -gz -fno-asynchronous-unwind-tables -no-pie", 1},
		{"clang-19 -O2 -fuse-ld=lld", 1},
		{"clang-19 -O0 -fcf-protection", 1},
		{"musl-gcc -O2 -static", 0.98},
	} {
		t.Run(c.build, func(t *testing.T) {
			program := elftest.Build(t, c.build+" OUT testdata/tour.c")
			p, u := start(t, true, program), New(Options{})
			p.wait(p.pid)
			p.runToEntry()
			var stack []call
			var steps, whole int
			for in, signal := p.input(p.pid), 0; ; steps++ {
				frames, end := u.Walk(in, nil)
				want := []uint64{in.Registers.PC}
				for _, c := range slices.Backward(stack) {
					want = append(want, c.framePC)
				}
				if end == Complete && slices.EqualFunc(frames, want, func(f Frame, pc uint64) bool { return f.PC == pc }) {
					whole++
					requireRulesLeadTheSameWay(t, u, in, frames)
				} else if steps-whole < 3 {
					t.Logf("%v after %d of %d frames:%s", end, len(frames), len(want), p.describe(frames))
				}
				before, delivered := in.Registers, signal != 0
				_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SINGLESTEP, uintptr(p.pid), 0, uintptr(signal), 0, 0)
				require.Zero(t, errno)
				status := p.wait(p.pid)
				if !status.Stopped() {
					break
				}
				signal = 0
				if status.StopSignal() == unix.SIGUSR1 {
					signal = int(unix.SIGUSR1)
				}
				in = p.input(p.pid)
				pc, sp := in.Registers.PC, in.Registers.Values[SP]
				top, _ := p.Word(sp)
				switch last := len(stack) - 1; {
				case delivered:
					stack = append(stack, call{sp, before.PC, before.PC}, call{sp, top, top})
				case last >= 0 && pc == stack[last].resume && sp > stack[last].slot:
					stack = stack[:last]
				case sp == before.Values[SP]-8 && top-before.PC-2 <= 6 && pc != top && pc-before.PC != 1:
					stack = append(stack, call{sp, top, top - 1})
				}
			}
			t.Logf("%d of %d", whole, steps+1)
			require.Greater(t, steps, 500)
			require.GreaterOrEqual(t, float64(whole)/float64(steps+1), c.whole)
		})
	}
}

// runToEntry skips the dynamic loader's start, which is long.
func (p *tracee) runToEntry() {
	const atEntry = 9
	auxv := elftest.Read(p.t, fmt.Sprintf("/proc/%d/auxv", p.pid))
	for auxv[0] != atEntry {
		auxv = auxv[16:]
	}
	var entry uintptr
	for i, b := range auxv[8:16] {
		entry |= uintptr(b) << (8 * i)
	}
	must := func(_ int, err error) { require.NoError(p.t, err) }
	original := make([]byte, 1)
	must(unix.PtracePeekText(p.pid, entry, original))
	must(unix.PtracePokeText(p.pid, entry, []byte{0xcc}))
	require.NoError(p.t, unix.PtraceCont(p.pid, 0))
	p.wait(p.pid)
	must(unix.PtracePokeText(p.pid, entry, original))
	var r unix.PtraceRegs
	require.NoError(p.t, unix.PtraceGetRegs(p.pid, &r))
	r.Rip--
	require.NoError(p.t, unix.PtraceSetRegs(p.pid, &r))
}

// requireRulesLeadTheSameWay follows the frames' rules as the kernel would.
func requireRulesLeadTheSameWay(t *testing.T, u *Unwinder, in *Input, frames []Frame) {
	if len(frames) < 2 {
		return
	}
	first := *in
	first.MaxFrames = 1
	u.Walk(&first, nil)
	sp, fp := u.walker.caller.registers.Values[SP], u.walker.caller.registers.Values[FP]
	for i := 1; i < len(frames)-1 && frames[i].Rule.Kind != RuleNone; i++ {
		rule := frames[i].Rule
		if rule.Kind == RuleFP {
			sp = fp
		}
		sp += uint64(rule.CFAOffset)
		if rule.FPOffset != 0 {
			fp, _ = in.Memory.Word(sp + uint64(rule.FPOffset))
		}
		pc, _ := in.Memory.Word(sp + uint64(rule.ReturnOffset))
		require.LessOrEqual(t, pc-frames[i+1].PC, uint64(1))
	}
}

func TestSamplesOfRealProgramsReachTheThreadEntry(t *testing.T) {
	for name, c := range map[string]struct {
		build, run string
		whole      float64
	}{
		"sqlite3": {run: "sqlite3 -init testdata/work.sql :memory:", whole: 0.995},
		"clang":   {run: "clang-19 -O2 -g -c -o /dev/null testdata/work.cc", whole: 0.995},
		"node":    {run: "node testdata/work.js", whole: 0.98},
		"glibc":   {build: "gcc -O2 OUT testdata/threads.c", whole: 0.995},
		"musl":    {build: "musl-gcc -O2 OUT testdata/threads.c", whole: 0.98},
		"rust":    {build: "rustc -O OUT testdata/work.rs", whole: 0.995},
		"go":      {build: "go build -buildmode=pie -ldflags=-s OUT testdata/gowork/main.go", whole: 0.98},
	} {
		t.Run(name, func(t *testing.T) {
			if c.build != "" {
				c.run = elftest.Build(t, c.build)
			}
			p, u := start(t, false, strings.Fields(c.run)...), New(Options{})
			const samples = 1000
			ends := map[End]int{}
			for taken, idle := 0, 0; taken < samples; idle++ {
				require.Less(t, idle, 100*samples, "the program has stopped running")
				time.Sleep(100 * time.Microsecond)
				for _, tid := range p.runningThreads() {
					p.whileStopped(tid, func() {
						frames, end := u.Walk(p.input(tid), nil)
						if ends[end]++; end != Complete && ends[end] < 6 {
							t.Logf("%v after %d frames:%s", end, len(frames), p.describe(frames))
						}
						taken++
					})
				}
			}
			t.Log(ends, u.Stats())
			require.GreaterOrEqual(t, float64(ends[Complete])/samples, c.whole)
		})
	}
}

func (p *tracee) runningThreads() (tids []int) {
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid))
	require.NoError(p.t, err)
	for _, task := range tasks {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/stat", p.pid, task.Name()))
		if tid, err := strconv.Atoi(task.Name()); err == nil && strings.Contains(string(stat), ") R ") {
			tids = append(tids, tid)
		}
	}
	return tids
}

func (p *tracee) whileStopped(tid int, use func()) {
	if unix.PtraceSeize(tid) != nil || unix.PtraceInterrupt(tid) != nil {
		return
	}
	status := p.wait(tid)
	if !status.Stopped() {
		return
	}
	var signal uintptr
	if status>>16 == 0 { // It stopped for a signal of its own, which it must still get.
		signal = uintptr(status.StopSignal())
	}
	defer unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, signal, 0, 0) //nolint:errcheck // It may have been killed.
	use()
}

func BenchmarkFirstRuleInLibLLVM(b *testing.B) {
	f := elftest.Open(b, "/usr/lib/x86_64-linux-gnu/libLLVM-19.so")
	code := Code{File: f, Address: elftest.Function(b, f, "LLVMModuleCreateWithName").Address}
	for b.Loop() {
		require.Equal(b, RuleSP, New(Options{}).Rule(code).Kind)
	}
}
