package calls

import (
	"runtime"
	"strconv"

	"github.com/elastic/go-seccomp-bpf/arch"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// syscallOf returns a function without a name for the syscalls that probes make.
func syscallOf(number uint32) function { return syscallOn(runtime.GOARCH, number) }

func syscallOn(architecture string, number uint32) function {
	native, narrow := arch.X86_64, arch.I386
	if architecture == "arm64" {
		native, narrow = arch.AARCH64, arch.ARM
	}
	table := native
	if first := uint32(bpf.SyscallsSyscallRangeSYSCALLS_COMPAT); number == uint32(bpf.SyscallsSyscallRangeSYSCALLS_UNKNOWN) {
		return function{group: profile.GroupSyscalls, name: "unknown", result: resultLong}
	} else if number >= first {
		table, number = narrow, number-first
	}
	// These two are uretprobe and uprobe, which the kernel's own trampolines call.
	if table == arch.X86_64 && (number == 335 || number == 336) {
		return function{}
	}
	f := function{group: profile.GroupSyscalls, name: table.SyscallNumbers[int(number)], result: resultLong}
	switch f.name {
	case "":
		f.name = "syscall_" + strconv.Itoa(int(number))
	case "fstatat": // The kernel and strace call it the same as on amd64.
		f.name = "newfstatat"
	case "read", "readv", "pread64", "preadv", "preadv2", "recvfrom", "recvmsg",
		"write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg",
		"sendfile", "sendfile64", "splice", "copy_file_range":
		f.movesBytes = true
	}
	return f
}

func (p *Probe) startSyscalls() error {
	spec, err := bpf.LoadSyscalls()
	if err != nil {
		return err
	}
	var programs bpf.SyscallsPrograms
	if err := p.table.load(spec, nil, &programs); err != nil {
		return err
	}
	defer programs.Close()
	// In this order, so that no entry is left without its exit.
	return p.links.AttachTracing(programs.OnSysExit, programs.OnSysEnter)
}
