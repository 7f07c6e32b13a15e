package symbolize

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// kernelRefresh is how often kallsyms may be read again when nothing shows
	// whether it has changed.
	kernelRefresh = time.Minute
	// maxKernelFrames is how many named addresses are kept.
	maxKernelFrames = 8 << 10
	// kernelFrameBytes is what each is charged, with its name.
	kernelFrameBytes = frameBytes + lineBytes + 32
	// maxPrograms is how many BPF programs are asked about.
	maxPrograms = 16 << 10
)

// kernel names kernel addresses. Reading kallsyms takes a tenth of a second, so
// it is read again only for an address outside the kernel proper, and then only
// if what was there may have changed.
type kernel struct {
	proc    string
	refused map[string]int64
	// programs lists the loaded BPF programs, if it is allowed to.
	programs func() ([]ebpf.ProgramID, bool)
	// functionsOf returns the compiled code of programs.
	functionsOf func([]ebpf.ProgramID) []bpfFunction
	now         func() time.Time

	core, loaded *kernelTable
	// What there was at readAt.
	knownModules  string
	knownPrograms []ebpf.ProgramID
	functions     []bpfFunction
	readAt        time.Time
	named         map[uint64]*profile.Frame
}

func newKernel(proc string, refused map[string]int64) *kernel {
	return &kernel{
		proc: proc, refused: refused, programs: listPrograms, functionsOf: functionsOf, now: time.Now,
		core: &kernelTable{}, loaded: &kernelTable{}, named: map[uint64]*profile.Frame{},
	}
}

func (k *kernel) bytes() int64 {
	return k.core.size + k.loaded.size + int64(len(k.named))*kernelFrameBytes
}

func (k *kernel) inCore(address uint64) bool { return address >= k.core.first && address < k.core.last }

func (k *kernel) frames(addresses []uint64) []*profile.Frame {
	if outside := slices.DeleteFunc(slices.Clone(addresses), k.inCore); len(outside) > 0 {
		k.refresh(outside)
	}
	frames := make([]*profile.Frame, len(addresses))
	var scratch []byte
	for i, address := range addresses {
		frames[i] = k.named[address]
		if frames[i] != nil {
			continue
		}
		if scratch == nil {
			scratch = make([]byte, 2*kernelBlockBytes)
		}
		table := k.loaded
		if k.inCore(address) {
			table = k.core
		}
		line := profile.Line{Function: "[kernel]"}
		if name, module, _ := strings.Cut(table.lookup(address, scratch), "\t"); name != "" {
			line = readable(name)
			line.File = module
		}
		if len(k.named) == maxKernelFrames {
			clear(k.named)
		}
		frames[i] = &profile.Frame{Kind: profile.FrameKernel, Lines: []profile.Line{line}}
		k.named[address] = frames[i]
	}
	return frames
}

func (k *kernel) refresh(addresses []uint64) {
	programs, listed := k.programs()
	modules := k.modules()
	// On some hosts BPF programs come and go all the time, and seldom those that run.
	mayHaveChanged := func(address uint64) bool { return !listed || !k.isInLastingCode(address, programs) }
	unchanged := modules == k.knownModules && (slices.Equal(programs, k.knownPrograms) || !slices.ContainsFunc(addresses, mayHaveChanged))
	readable := len(k.core.blocks) > 0
	recent := !k.readAt.IsZero() && k.now().Sub(k.readAt) < kernelRefresh
	if readable && unchanged && (listed || recent) || !readable && recent {
		return
	}
	first := k.readAt.IsZero()
	k.knownModules, k.knownPrograms, k.readAt = modules, programs, k.now()
	err := k.read(programs)
	if errors.Is(err, errHidden) && first {
		k.refused["kallsyms_hidden"]++
	} else if err != nil && first {
		k.refused["bad_kallsyms"]++
	}
}

// isInLastingCode reports an address in a module, or in a known program that is still loaded.
func (k *kernel) isInLastingCode(address uint64, loaded []ebpf.ProgramID) bool {
	if i := slices.IndexFunc(k.functions, func(f bpfFunction) bool { return f.start <= address && address < f.end }); i >= 0 {
		return slices.Contains(loaded, k.functions[i].program)
	}
	_, module, _ := strings.Cut(k.loaded.lookup(address, nil), "\t")
	return module != "" && module != "[bpf]"
}

func (k *kernel) read(programs []ebpf.ProgramID) error {
	f, err := os.Open(filepath.Join(k.proc, "kallsyms"))
	if err != nil {
		return err
	}
	defer f.Close()
	functions, ends := k.functionsOf(programs), map[uint64]uint64{}
	for _, function := range functions {
		ends[function.start] = function.end
	}
	core, loaded, err := parseKallsyms(f, ends)
	if err != nil {
		return err
	}
	k.core, k.loaded, k.functions = core, loaded, functions
	clear(k.named)
	return nil
}

// modules returns the names and addresses of the modules, without the counts of
// their users, which change all the time.
func (k *kernel) modules() string {
	list, _ := os.ReadFile(filepath.Join(k.proc, "modules")) // A kernel without modules has no list.
	var summary strings.Builder
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) >= 6 {
			summary.WriteString(fields[0] + fields[5])
		}
	}
	return summary.String()
}

func listPrograms() (ids []ebpf.ProgramID, listed bool) {
	for id := ebpf.ProgramID(0); len(ids) < maxPrograms; ids = append(ids, id) {
		var err error
		if id, err = ebpf.ProgramGetNextID(id); err != nil {
			return ids, errors.Is(err, os.ErrNotExist)
		}
	}
	return ids, false
}

// bpfFunction has what kallsyms lacks. The gap after a program may be where another one was.
type bpfFunction struct {
	start, end uint64
	program    ebpf.ProgramID
}

func functionsOf(ids []ebpf.ProgramID) (functions []bpfFunction) {
	for _, id := range ids {
		program, err := ebpf.NewProgramFromID(id)
		if err != nil {
			continue
		}
		info, err := program.Info()
		if program.Close() != nil || err != nil {
			continue
		}
		starts, _ := info.JitedKsymAddrs()
		sizes, _ := info.JitedFuncLens()
		for i := range min(len(starts), len(sizes)) {
			functions = append(functions, bpfFunction{uint64(starts[i]), uint64(starts[i]) + uint64(sizes[i]), id})
		}
	}
	return functions
}

// CheckKernel returns why kernel frames would have no names, or nil.
func CheckKernel() error { return New(Options{}).kernel.read(nil) }
