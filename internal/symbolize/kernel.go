package symbolize

import (
	"errors"
	"fmt"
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
// if modules or BPF programs have come or gone.
type kernel struct {
	proc    string
	refused map[string]int64
	// programs lists the loaded BPF programs, if it is allowed to.
	programs func() ([]ebpf.ProgramID, bool)
	now      func() time.Time

	core, loaded *kernelTable
	inventory    string
	readAt       time.Time
	named        map[uint64]*profile.Frame
}

func newKernel(proc string, refused map[string]int64) *kernel {
	return &kernel{
		proc: proc, refused: refused, programs: listPrograms, now: time.Now,
		core: &kernelTable{}, loaded: &kernelTable{}, named: map[uint64]*profile.Frame{},
	}
}

func (k *kernel) bytes() int64 {
	return k.core.size + k.loaded.size + int64(len(k.named))*kernelFrameBytes
}

func (k *kernel) inCore(address uint64) bool { return address >= k.core.first && address < k.core.last }

func (k *kernel) frames(addresses []uint64) []*profile.Frame {
	if slices.ContainsFunc(addresses, func(a uint64) bool { return !k.inCore(a) }) {
		k.refresh()
	}
	frames := make([]*profile.Frame, len(addresses))
	var scratch []byte
	for i, address := range addresses {
		if frames[i] = k.named[address]; frames[i] != nil {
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

func (k *kernel) refresh() {
	programs, listed := k.programs()
	inventory := k.modules() + fmt.Sprint(programs)
	readable := len(k.core.blocks) > 0
	recent := !k.readAt.IsZero() && k.now().Sub(k.readAt) < kernelRefresh
	if readable && inventory == k.inventory && (listed || recent) || !readable && recent {
		return
	}
	first := k.readAt.IsZero()
	k.inventory, k.readAt = inventory, k.now()
	err := k.read(programs)
	if errors.Is(err, errHidden) && first {
		k.refused["kallsyms_hidden"]++
	} else if err != nil && first {
		k.refused["bad_kallsyms"]++
	}
}

func (k *kernel) read(programs []ebpf.ProgramID) error {
	f, err := os.Open(filepath.Join(k.proc, "kallsyms"))
	if err != nil {
		return err
	}
	defer f.Close()
	core, loaded, err := parseKallsyms(f, programEnds(programs))
	if err != nil {
		return err
	}
	k.core, k.loaded = core, loaded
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

// programEnds returns where each BPF function ends, by its start. kallsyms has
// no sizes, and the gap after a program may be where another one was.
func programEnds(ids []ebpf.ProgramID) map[uint64]uint64 {
	ends := map[uint64]uint64{}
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
			ends[uint64(starts[i])] = uint64(starts[i]) + uint64(sizes[i])
		}
	}
	return ends
}

// CheckKernel returns why kernel frames would have no names, or nil.
func CheckKernel() error { return New(Options{}).kernel.read(nil) }
