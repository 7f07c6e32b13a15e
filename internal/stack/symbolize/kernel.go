package symbolize

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// maxKernelFrames is how many functions' frames are kept.
	maxKernelFrames = 8 << 10
	// kernelFrameBytes is what each is charged, with its name.
	kernelFrameBytes = frameBytes + lineBytes + 32
)

var compiledBPF = regexp.MustCompile(`^bpf_(prog_[0-9a-f]{16}|trampoline_\d)`)

// kernelNames has the kernel name its own addresses. It asks every time, since
// modules and BPF programs come and go.
type kernelNames struct {
	objects bpf.KernelNamesObjects
	// failure is why the program did not load. It is tried once.
	failure error
	// byName has a frame for each of the kernel's answers.
	byName map[string]*profile.Frame
}

func (k *kernelNames) bytes() int64 { return int64(len(k.byName)) * kernelFrameBytes }

func (k *kernelNames) load() error {
	if k.objects.NameAddresses == nil && k.failure == nil {
		k.failure = kernel.Explain("load the BPF program that names kernel functions", bpf.LoadKernelNamesObjects(&k.objects, nil))
	}
	return k.failure
}

// frames returns a frame for each address, also if there is an error.
func (k *kernelNames) frames(addresses []uint64) (frames []*profile.Frame, err error) {
	var n bpf.KernelNamesNaming
	for some := range slices.Chunk(addresses, len(n.Addresses)) {
		n = bpf.KernelNamesNaming{}
		n.Count = uint64(copy(n.Addresses[:], some))
		if err == nil {
			err = k.ask(&n)
		}
		for i := range some {
			frames = append(frames, k.frame(unix.ByteSliceToString(n.Names[i][:])))
		}
	}
	return frames, err
}

func (k *kernelNames) ask(n *bpf.KernelNamesNaming) error {
	if err := k.load(); err != nil {
		return err
	}
	if err := k.objects.Namings.Put(uint32(0), n); err != nil {
		return err
	}
	if _, err := k.objects.NameAddresses.Run(nil); err != nil {
		return err
	}
	return k.objects.Namings.Lookup(uint32(0), n)
}

func (k *kernelNames) frame(answer string) *profile.Frame {
	// The kernel's addresses are secret, and must not reach a profile.
	if strings.HasPrefix(answer, "0x") {
		answer = ""
	}
	if known := k.byName[answer]; known != nil {
		return known
	}
	line := profile.Line{Function: "[kernel]"}
	if name, module, _ := strings.Cut(answer, " "); name != "" {
		line = readable(name)
		line.File = module
		if compiledBPF.MatchString(name) {
			line.File = "[bpf]"
		}
	}
	if k.byName == nil || len(k.byName) == maxKernelFrames {
		k.byName = map[string]*profile.Frame{}
	}
	k.byName[answer] = &profile.Frame{Kind: profile.FrameKernel, Lines: []profile.Line{line}}
	return k.byName[answer]
}

func (k *kernelNames) close() {
	if k.objects.NameAddresses != nil {
		_ = k.objects.Close()
	}
}

// CheckKernel returns why kernel frames would have no names, or nil.
func CheckKernel() error {
	var k kernelNames
	defer k.close()
	_, err := k.frames([]uint64{0})
	return err
}
