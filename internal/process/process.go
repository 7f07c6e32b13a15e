// Package process follows the processes that the collector can see: which are
// selected, what they are called, and which files their code comes from.
//
// Nothing here is safe for concurrent use unless it says so.
package process

import (
	"bytes"
	"iter"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/rootfs"
)

// Origin says how a process came to be followed.
type Origin int

// A process that was Found or Forked has a past that the probes did not see.
const (
	Found Origin = iota
	Forked
	Executed
)

// Process is one program run by one process, for as long as it stays selected.
// An exec ends it and begins another.
type Process struct {
	// ID, Origin, Began and BeganAt never change.
	ID     bpf.SharedProcessId
	Origin Origin
	Began  kernel.Time
	// BeganAt is Began by the wall clock of that moment.
	BeganAt time.Time
	// Ended is 0 while the process is followed.
	Ended kernel.Time
	// Details is filled in when the process is first looked at.
	Details Details

	tracker      *Tracker
	parent       bpf.SharedProcessId
	name         string
	kernelThread bool
	leaderGone   bool
	exitedThread int
	choice       choice
	observed     bool
	// starved is set when something could not be read for want of descriptors.
	starved bool
	// refusals has the reasons for which the process has been counted.
	refusals []string
	// space is 0 until the mappings are known.
	space    uint32
	mappings mappings
	// nextMappings is set once an exec has replaced the address space.
	nextMappings *image
	reread       kernel.Time
	// What the parent had, or what was last read, for when /proc no longer tells.
	executablePath, cgroupFile, serviceVariable string
}

// Details names a process, and says where its files are.
type Details struct {
	ServiceName, ExecutableName, ExecutablePath string
	ContainerID, PodUID                         string
	// Root is nil if the process was gone before it could be opened.
	Root *rootfs.Root
	// OwnPID is the pid that the process sees itself as having.
	OwnPID int
	UID    uint32
}

// Nobody returns a stand-in that the kernel's work outside any process is charged
// to. It has no pid, never ends, and is known to no tracker.
func Nobody() *Process {
	now := kernel.Now()
	return &Process{Began: now, BeganAt: now.Wall(), Details: Details{ServiceName: "kernel-unowned"}, kernelThread: true}
}

// PID returns the process's id in the collector's namespace.
func (p *Process) PID() int { return int(p.ID.Pid) }

// Parent returns the process that a Forked one is a copy of.
func (p *Process) Parent() bpf.SharedProcessId { return p.parent }

// Started returns when the program started, or its process if that is not known.
func (p *Process) Started() kernel.Time {
	if p.Origin == Executed {
		return p.Began
	}
	return kernel.Time(p.ID.StartTime)
}

// StartedAt is Started by the wall clock of Began, which may have been set since.
func (p *Process) StartedAt() time.Time { return p.BeganAt.Add(p.Started().Sub(p.Began)) }

// Included reports whether an include rule selects the process.
func (p *Process) Included() bool { return p.choice.rule != nil }

// IsKernelThread reports whether the process has no user space.
func (p *Process) IsKernelThread() bool { return p.kernelThread }

// LiveThread returns a thread through which the process can be reached.
func (p *Process) LiveThread() int {
	if p.leaderGone {
		threads, _ := os.ReadDir("/proc/" + strconv.Itoa(p.PID()) + "/task")
		for _, thread := range threads {
			if tid, err := strconv.Atoi(thread.Name()); err == nil && tid != p.PID() && tid != p.exitedThread {
				return tid
			}
		}
	}
	return p.PID()
}

// IsCurrent reports whether the pid still means this process, as far as the
// kernel has told by now. Events are handled late, so ask after reading /proc.
func (p *Process) IsCurrent() bool {
	return p.Ended == 0 && p.nextMappings == nil && !p.tracker.sideband.isReplaced(p.ID.Pid, p.Began)
}

func (p *Process) procPath(name string) string {
	return "/proc/" + strconv.Itoa(p.LiveThread()) + "/" + name
}

// read returns a file of /proc/PID. An exiting process has empty ones.
func (p *Process) read(name string) ([]byte, bool) {
	f, err := os.Open(p.procPath(name))
	if err != nil {
		p.noteFailure(err)
		return nil, false
	}
	defer f.Close()
	content, cut, err := readBounded(f)
	if cut {
		p.refuse(name + "_too_large")
	}
	return content, err == nil && len(content) > 0
}

// noteFailure counts a shortage of descriptors, which the next Refresh makes up for.
func (p *Process) noteFailure(err error) {
	if descriptors.RanOut(err) && !p.starved {
		p.starved = true
		p.tracker.lost["out_of_descriptors"]++
	}
}

// HasThread reports whether a thread of the process is still there.
func (p *Process) HasThread(tid int) bool {
	_, err := os.Stat("/proc/" + strconv.Itoa(p.PID()) + "/task/" + strconv.Itoa(tid))
	return err == nil
}

func (p *Process) comm() (string, bool) { return p.name, true }

func (p *Process) executable() (string, bool) {
	if !p.kernelThread && !p.observed {
		if target, err := os.Readlink(p.procPath("exe")); err == nil && p.IsCurrent() {
			p.executablePath = strings.TrimSuffix(target, deletedSuffix)
		}
	}
	return p.executablePath, p.kernelThread || p.executablePath != ""
}

func (p *Process) commandLine() (string, bool) {
	if p.kernelThread {
		return "", true
	}
	line, ok := p.read("cmdline")
	return strings.ReplaceAll(string(bytes.TrimRight(line, "\x00")), "\x00", " "), ok && p.IsCurrent()
}

func (p *Process) cgroup() (string, bool) {
	if file, ok := p.read("cgroup"); ok && p.IsCurrent() {
		p.cgroupFile = string(file)
	}
	return p.cgroupFile, p.cgroupFile != ""
}

// Describe fills in Details, for a probe that has figures without events.
func (p *Process) Describe() { p.tracker.observe(p) }

// describe fills in Details. A process that is already gone keeps what it inherited.
func (p *Process) describe() {
	d := &p.Details
	d.ExecutablePath, _ = p.executable()
	d.ExecutableName = p.name
	if d.ExecutablePath != "" {
		d.ExecutableName = path.Base(d.ExecutablePath)
	}
	if !p.kernelThread {
		p.readEnvironment()
		p.readStatus()
		if root := p.tracker.files.root(p); root != nil {
			d.Root = root
		}
	}
	p.locate()
}

// locate sets the details that depend on the cgroup and on the selecting rule.
func (p *Process) locate() {
	d := &p.Details
	file, _ := p.cgroup()
	d.ContainerID, d.PodUID = containerOf(file)
	switch {
	case p.choice.rule != nil && p.choice.rule.ServiceName != "":
		d.ServiceName = p.choice.rule.ServiceName
	case p.kernelThread:
		d.ServiceName = "kernel"
	case p.serviceVariable != "":
		d.ServiceName = p.serviceVariable
	default:
		d.ServiceName = d.ExecutableName
	}
}

func (p *Process) readEnvironment() {
	environment, ok := p.read("environ")
	if !ok || !p.IsCurrent() {
		return
	}
	// A forked worker that overwrites its environment with a title keeps its parent's name.
	if p.Origin != Forked {
		p.serviceVariable = ""
	}
	if name, found := serviceVariable(environment); len(name) > maxServiceName {
		p.refuse("service_name_too_large")
	} else if found {
		p.serviceVariable = string(name)
	}
}

// status yields each key of /proc/PID/status with its one or more values.
func (p *Process) status() iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		file, _ := p.read("status")
		for line := range strings.Lines(string(file)) {
			key, rest, _ := strings.Cut(line, ":")
			if values := strings.Fields(rest); len(values) > 0 && !yield(key, values) {
				return
			}
		}
	}
}

func (p *Process) readStatus() {
	p.Details.OwnPID = p.PID()
	for key, values := range p.status() {
		last, _ := strconv.Atoi(values[len(values)-1])
		switch key {
		case "NStgid":
			p.Details.OwnPID = last
		case "Uid": // The last is the one that its files get.
			p.Details.UID = uint32(last)
		}
	}
}

// MayHaveShadowStack is false only if the process is known to run without one of x86's.
func (p *Process) MayHaveShadowStack() bool { return mayHaveShadowStack(p.status()) }

func mayHaveShadowStack(status iter.Seq2[string, []string]) bool {
	fields := maps.Collect(status)
	return len(fields) == 0 || slices.Contains(fields["x86_Thread_features"], "shstk")
}
