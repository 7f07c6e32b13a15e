package uprobe

import (
	"cmp"
	"errors"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/prometheus/procfs"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// Costs is what the kernel takes for one hit of a probe, without its program.
// Stepping costs four times as much as emulating on some hosts, and twenty on others.
type Costs struct{ Emulated, Stepped time.Duration }

// Of returns the cost of a probe at a point.
func (c Costs) Of(p Point) time.Duration {
	if p.Stepped {
		return c.Stepped
	}
	return c.Emulated
}

// On both architectures, the kernel emulates the first instruction of one of these
// two, a return or the start of a frame, and steps that of the other.

//go:noinline
//go:nosplit
func returnsAtOnce() {}

//go:noinline
//go:nosplit
func makesAFrame() { unprobed() }

//go:noinline
//go:nosplit
func unprobed() {}

// Measure times probes on two functions of this process, which exist for that. If it
// fails, it returns typical costs with the error. The probes stay until done is called.
func (a *Attacher) Measure() (c Costs, done func(), err error) {
	functions := []func(){returnsAtOnce, makesAFrame}
	links, err := a.attachToSelf(functions)
	done = func() { a.Detach(links) }
	if err != nil {
		return Costs{time.Microsecond, 6 * time.Microsecond}, done, err
	}
	first, second := timeOf(functions[0]), timeOf(functions[1])
	return Costs{min(first, second), max(first, second)}, done, nil
}

// timeOf takes a low quantile, which leaves out interrupts and cold caches.
func timeOf(f func()) time.Duration {
	const batch = 4
	var times [16]time.Duration
	for i := range times {
		began := time.Now()
		for range batch {
			f()
		}
		times[i] = time.Since(began) / batch
	}
	slices.Sort(times[:])
	return times[len(times)/4]
}

func (a *Attacher) attachToSelf(functions []func()) ([]link.Link, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	mappings, err := self.ProcMaps()
	if err != nil {
		return nil, err
	}
	var sites []Site
	for _, f := range functions {
		address := reflect.ValueOf(f).Pointer()
		i := slices.IndexFunc(mappings, func(m *procfs.ProcMap) bool { return m.StartAddr <= address && address < m.EndAddr })
		executable, err := self.Executable()
		if err != nil || i < 0 || mappings[i].Pathname != executable {
			return nil, cmp.Or(err, errors.New("the receiver's code is not in the executable"))
		}
		sites = append(sites, Site{Offset: uint64(address-mappings[i].StartAddr) + uint64(mappings[i].Offset)})
	}
	spec := kernel.EmptyProbe()
	if a.multi {
		spec.AttachType = ebpf.AttachTraceUprobeMulti
	}
	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	return a.attach(Target{os.Getpid(), os.Getpid()}, "/proc/self/exe", Program{Single: program, Multi: program}, sites)
}
