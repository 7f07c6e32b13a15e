package diagnosis

import (
	"fmt"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/memory/source"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/goruntime"
	"github.com/ebpfprof/ebpfprof/internal/memory/source/malloc"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// noSource is what Heap returns for a process whose heap cannot be measured.
const noSource = "none"

// patience is how long Heap waits for the files of a process.
const patience = 5 * time.Second

// found is a process.Listener for a rule that selects one process.
type found struct {
	process *process.Process
}

func (f *found) Update(p *process.Process) { f.process = p }

func (*found) Remove(*process.Process) {}

// Heap returns the source that a process would get if a rule selected it, and why. It
// attaches nothing to the process.
func Heap(pid int) (source, why string, err error) {
	k, err := openKernel()
	if err != nil {
		return "", "", err
	}
	defer k.Close()
	tracker, err := process.Open(k, process.Options{Include: []process.Rule{{PID: pid}}})
	if err != nil {
		return "", "", err
	}
	defer tracker.Close()
	var f found
	if err := tracker.Start(&f); err != nil {
		return "", "", err
	}
	if f.process == nil {
		return "", "", fmt.Errorf("process %d has ended", pid)
	}
	for deadline := time.Now().Add(patience); f.process.OpenFiles() != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return "", "", fmt.Errorf("read the files of process %d: %w", pid, slowio.ErrTimeout)
		}
	}
	chosen, why := explain(f.process, k.Features)
	if p := f.process; !p.IsKernelThread() && !strings.HasPrefix(p.Details.ExecutableName, p.Comm()) {
		why += fmt.Sprintf(" It is called %s, but its executable is %s. A rule's executable has to match that, and its comm the name.", p.Comm(), p.Details.ExecutablePath)
	}
	return chosen, why, nil
}

func explain(p *process.Process, features kernel.Features) (_, why string) {
	if p.IsKernelThread() {
		return noSource, "It is a kernel thread. --kernel-heap shows what it allocates."
	}
	chosen, file, refusal := source.Explain(p, engine.Candidates(config.Default()))
	switch {
	case chosen == config.SourceGo:
		if _, err := malloc.Allocators(p, features); err == nil {
			why = " It also has a C heap, which record probes, as the collector does with heap.discover."
		}
		if err := goruntime.Check(p); err != nil {
			return noSource, fmt.Sprintf("It is a Go program, but its heap profile cannot be read: %v.%s", err, why)
		}
		return chosen, "It is a Go program, and its runtime keeps a sampled table that is read from outside." + why
	case chosen == config.SourceUSDT:
		return chosen, fmt.Sprintf("%s has USDT heap probes, which fire only for sampled blocks.", file)
	case refusal != nil:
		why = fmt.Sprintf("The USDT heap probes of %s cannot be used: %v. ", file, refusal)
	default:
		why = "It is no Go program, and has no USDT heap probes. "
	}
	allocators, err := malloc.Allocators(p, features)
	if err != nil {
		return noSource, fmt.Sprintf("%sUprobes would give nothing: %v.", why, err)
	}
	why += fmt.Sprintf("The allocator in %s would be probed. If that costs more than the budget, ", strings.Join(allocators, " and "))
	if features.UprobeMulti {
		return chosen, why + "it is sampled in windows."
	}
	return chosen, why + "this kernel can give no figures, unless it is started with LD_PRELOAD=libebpfprof.so."
}
