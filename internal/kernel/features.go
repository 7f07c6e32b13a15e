package kernel

import (
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Version is a Linux release, encoded as the kernel's LINUX_VERSION_CODE is.
type Version uint32

// Release returns the version major.minor.patch.
func Release(major, minor, patch uint32) Version {
	return Version(major<<16 | minor<<8 | min(patch, 255))
}

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v>>16, v>>8&255, v&255) }

// Features says what the running kernel can do.
type Features struct {
	// Version is the upstream release, which distributions hide from uname. It
	// is only for faults that cannot be probed for safely.
	Version Version
	// UprobeMulti links exist, and see every thread of their process.
	UprobeMulti bool
	// UprobeSessions are such links that run one program at an entry and at its return.
	UprobeSessions bool
	// ReturnProbes cannot get a process killed by its own seccomp filter.
	ReturnProbes bool
	// OnDemandMaps means that tracing programs may allocate map entries.
	OnDemandMaps bool
}

func probeFeatures(types *btf.Spec) (Features, error) {
	code, err := features.LinuxVersionCode()
	if err != nil {
		return Features{}, fmt.Errorf("find the kernel's version: %w", err)
	}
	if err := features.HaveProgramHelper(ebpf.Kprobe, asm.FnTaskPtRegs); errors.Is(err, ebpf.ErrNotSupported) {
		return Features{}, fmt.Errorf("this kernel (%v) lacks bpf_task_pt_regs or BPF tracing: use Linux 5.15 or later, built with CONFIG_BPF_EVENTS", Version(code))
	}
	has := func(name string) bool {
		_, err := types.AnyTypesByName(name)
		return err == nil
	}
	returnsBySyscall := runtime.GOARCH == "amd64" &&
		(has("__do_sys_uretprobe") || has("__x64_sys_uretprobe") || has("arch_uprobe_trampoline") || Version(code) >= Release(6, 11, 0))
	return Features{
		Version:        Version(code),
		UprobeMulti:    haveUprobeMulti(),
		UprobeSessions: hasMember(types, "bpf_uprobe", "session"),
		ReturnProbes:   !returnsBySyscall || Version(code).exemptsReturnProbesFromSeccomp(),
		OnDemandMaps:   has("bpf_mem_alloc"),
	}, nil
}

// exemptsReturnProbesFromSeccomp goes by version, because making the uretprobe
// syscall to find out kills the caller.
func (v Version) exemptsReturnProbesFromSeccomp() bool {
	return v >= Release(6, 13, 3) || v >= Release(6, 12, 14) && v < Release(6, 13, 0)
}

// EmptyProbe returns a kprobe or uprobe program that only returns.
func EmptyProbe() *ebpf.ProgramSpec {
	return &ebpf.ProgramSpec{Type: ebpf.Kprobe, License: "Dual MIT/GPL", Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}}
}

// haveUprobeMulti rules out the first kernels with such links, which filter by
// thread. The change that fixed that also made a negative pid invalid, where
// before the path was the first thing refused. Neither answer attaches anything.
func haveUprobeMulti() bool {
	if features.HaveBPFLinkUprobeMulti() != nil {
		return false
	}
	spec := EmptyProbe()
	spec.AttachType = ebpf.AttachTraceUprobeMulti
	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return false
	}
	defer program.Close()
	directory, err := link.OpenExecutable("/")
	if err != nil {
		return false
	}
	_, err = directory.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	return errors.Is(err, unix.EINVAL)
}

func hasMember(types *btf.Spec, structure, name string) bool {
	var s *btf.Struct
	if types.TypeByName(structure, &s) != nil {
		return false
	}
	_, found := member(s, name)
	return found
}
