package uprobe

import (
	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// Program is a uprobe program, loaded for each way of attaching it.
type Program struct {
	// Multi is that of AddMultiCopy.
	Single, Multi *ebpf.Program
	// OnReturn makes it a return probe, which replaces the return address.
	OnReturn bool
	// Paired, that of AddPairedCopy, is used instead unless it is nil. It runs at the sites and
	// again when their functions return. That is one consumer of the kernel's where an entry and
	// a return probe are two, which makes detaching from many processes quicker.
	Paired *ebpf.Program
}

// AddMultiCopy adds a copy of a program for uprobe_multi, under its name plus "_multi".
func AddMultiCopy(spec *ebpf.CollectionSpec, f kernel.Features, name string) {
	spec.Programs[name+"_multi"] = copyFor(spec.Programs[name], ebpf.AttachTraceUprobeMulti, f.UprobeMulti)
}

// AddPairedCopy adds a copy of a program for Program.Paired, under its name plus "_paired".
func AddPairedCopy(spec *ebpf.CollectionSpec, f kernel.Features, name string) {
	spec.Programs[name+"_paired"] = copyFor(spec.Programs[name], attachSession, f.UprobeSessions)
}

// copyFor spares the verifier a copy that the kernel could not attach.
func copyFor(program *ebpf.ProgramSpec, attachType ebpf.AttachType, supported bool) *ebpf.ProgramSpec {
	if !supported {
		return kernel.EmptyProbe()
	}
	program = program.Copy()
	program.AttachType = attachType
	return program
}
