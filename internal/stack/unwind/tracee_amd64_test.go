package unwind

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

type mapping struct {
	start, end, offset uint64
	path               string
}

// tracee is a child of the test, as Memory and AddressSpace.
type tracee struct {
	t        *testing.T
	pid      int
	memory   *os.File
	pages    map[uint64][]byte
	mappings []mapping
	files    map[string]*elffile.File
}

func start(t *testing.T, traced bool, words ...string) *tracee {
	runtime.LockOSThread() // Only the thread that attached may use ptrace.
	cmd := exec.Command(words[0], words[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: traced, Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	p := &tracee{t: t, pid: cmd.Process.Pid, files: map[string]*elffile.File{}, pages: map[uint64][]byte{}}
	var err error
	p.memory, err = os.Open(fmt.Sprintf("/proc/%d/mem", p.pid))
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended by itself.
		_ = cmd.Wait()
		p.memory.Close()
	})
	return p
}

func (p *tracee) Word(address uint64) (uint64, bool) {
	const size = 1024
	page, ok := p.pages[address/size]
	if !ok {
		page = make([]byte, size+8)
		n, _ := p.memory.ReadAt(page, int64(address/size*size))
		page = page[:n]
		p.pages[address/size] = page
	}
	if int(address%size)+8 > len(page) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(page[address%size:]), true
}

func (p *tracee) mapping(pc uint64) (mapping, bool) {
	for reread := false; ; reread = true {
		for _, m := range p.mappings {
			if pc >= m.start && pc < m.end {
				return m, true
			}
		}
		if reread {
			return mapping{}, false
		}
		p.mappings = nil
		for line := range strings.Lines(string(elftest.Read(p.t, fmt.Sprintf("/proc/%d/maps", p.pid)))) {
			var m mapping
			var permissions, skipped string
			_, _ = fmt.Sscanf(line, "%x-%x %s %x %s %s %s", &m.start, &m.end, &permissions, &m.offset, &skipped, &skipped, &m.path)
			if permissions[2] == 'x' {
				p.mappings = append(p.mappings, m)
			}
		}
	}
}

func (p *tracee) Code(pc uint64) (Code, bool) {
	m, ok := p.mapping(pc)
	if !ok || m.path != "[vdso]" && !strings.HasPrefix(m.path, "/") {
		return Code{}, ok
	}
	if p.files[m.path] == nil && m.path == "[vdso]" {
		image := make([]byte, m.end-m.start)
		_, err := p.memory.ReadAt(image, int64(m.start))
		require.NoError(p.t, err)
		p.files[m.path], err = elffile.FromBytes(image)
		require.NoError(p.t, err)
	} else if p.files[m.path] == nil {
		p.files[m.path] = elftest.Open(p.t, m.path)
	}
	address, ok := p.files[m.path].Address(pc - m.start + m.offset)
	return Code{File: p.files[m.path], Address: address}, ok
}

// input describes a stopped thread.
func (p *tracee) input(tid int) *Input {
	clear(p.pages)
	var r unix.PtraceRegs
	require.NoError(p.t, unix.PtraceGetRegs(tid, &r))
	return &Input{Memory: p, Space: p, MaxFrames: 1000, Registers: Registers{PC: r.Rip, Known: 0xffff, Values: [32]uint64{
		r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15,
	}}}
}

func (p *tracee) wait(tid int) (status unix.WaitStatus) {
	for {
		if _, err := unix.Wait4(tid, &status, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			require.NoError(p.t, err)
			return status
		}
	}
}

func (p *tracee) describe(frames []Frame) string {
	var text strings.Builder
	for _, f := range frames {
		m, _ := p.mapping(f.PC)
		fmt.Fprintf(&text, " %s+%#x", m.path[strings.LastIndex(m.path, "/")+1:], f.Code.Address)
	}
	return text.String()
}
