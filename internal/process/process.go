// Package process follows the processes that the collector can see: which are
// selected, what they are called, and which files their code comes from.
//
// Nothing here is safe for concurrent use unless it says so.
package process

import (
	"iter"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/profile"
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
	// End says how it ended, unless it only executed another program or its exit went unseen.
	End profile.End
	// Details is filled in when the process is first looked at. Until then, a forked child
	// has its parent's.
	Details Details

	tracker      *Tracker
	parent       bpf.SharedProcessId
	name         string
	kernelThread bool
	leaderGone   bool
	exitedThread int
	choice       choice
	// observed is set once the process has been looked at, and described once Details is
	// filled in, if only from its parent's.
	observed, described bool
	// published is set once the tracker has written the kernel's entry.
	published bool
	// copyOf is the parent, while the fork is being handled.
	copyOf        *Process
	details, maps reading
	// wantsFiles is set once somebody has asked for all the files.
	wantsFiles bool
	allowance  slowio.Allowance
	// slowUntil is when its events may be held again.
	slowUntil kernel.Time
	// outOfFDs is set when something could not be read for want of descriptors.
	outOfFDs bool
	// refusals has the reasons for which the process has been counted.
	refusals []string
	// space is 0 until the mappings are known.
	space    uint32
	mappings mappings
	// sharesMappings makes the next change copy the list, which a relative has too.
	sharesMappings bool
	// replaced is where anonymous code has taken the place of a file's, since the mappings were last read.
	replaced, lastReplaced span
	// changes counts the mappings that the kernel has reported.
	changes int
	// nextMappings is set once an exec has replaced the address space.
	nextMappings *image
	reread       kernel.Time
	// What the parent had, or what was last read, for when /proc no longer tells.
	executablePath, cgroupFile, serviceVariable, arguments string
	// These two are empty unless the tracker finds names.
	declared    declared
	commandName string
}

// Details names a process, and says where its files are.
type Details struct {
	ServiceName, ExecutableName, ExecutablePath string
	ContainerID, PodUID, InstanceID             string
	// NameIsGuessed is set if the name of the pod's workload would be a better ServiceName.
	NameIsGuessed bool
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

// Comm returns the name of its main thread, which begins as that of the file or link that it was started by.
func (p *Process) Comm() string { return p.name }

// Parent returns the process that a Forked one is a copy of.
func (p *Process) Parent() bpf.SharedProcessId { return p.parent }

// CopyOf returns the parent during the first Update of a forked child, whose files
// are then the same. At any other time it returns nil.
func (p *Process) CopyOf() *Process { return p.copyOf }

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
	if p.Ended != 0 || p.nextMappings != nil {
		return false
	}
	if h := p.tracker.holdOf[p.ID.Pid]; h != nil && h.replaced[p.ID.Pid] > p.Began {
		return false
	}
	return !p.tracker.sideband.isReplaced(p.ID.Pid, p.Began)
}

func (p *Process) directory() procDirectory { return procDirectory(p.LiveThread()) }

// accept returns the content of a file of /proc/PID. An exiting process has empty ones.
func (p *Process) accept(f procFile) ([]byte, bool) {
	p.noteFailure(f.err)
	if f.cut {
		p.refuse(f.name + "_too_large")
	}
	return f.content, f.err == nil && len(f.content) > 0
}

// noteFailure counts a shortage of descriptors, which the next Refresh makes up for.
func (p *Process) noteFailure(err error) {
	if descriptors.RanOut(err) && !p.outOfFDs {
		p.outOfFDs = true
		p.tracker.lost["out_of_descriptors"]++
	}
}

// HasThread reports whether a thread of the process is still there.
func (p *Process) HasThread(tid int) bool {
	_, err := os.Stat("/proc/" + strconv.Itoa(p.PID()) + "/task/" + strconv.Itoa(tid))
	return err == nil
}

// Describe fills in Details, for a probe that has figures without events.
func (p *Process) Describe() {
	switch {
	case p.tracker == nil:
	case p.Ended == 0:
		_ = p.tracker.observe(p) // After a timeout, the names are those that are known so far.
	case !p.described:
		p.setNames()
	}
}

// status yields each key of /proc/PID/status with its one or more values.
func (p *Process) status() iter.Seq2[string, []string] {
	file, _ := p.accept(p.directory().read("status"))
	return statusFields(file)
}

func statusFields(file []byte) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		for line := range strings.Lines(string(file)) {
			key, rest, _ := strings.Cut(line, ":")
			if values := strings.Fields(rest); len(values) > 0 && !yield(key, values) {
				return
			}
		}
	}
}

// MayHaveShadowStack is false only if the process is known to run without one of x86's.
func (p *Process) MayHaveShadowStack() bool { return mayHaveShadowStack(p.status()) }

func mayHaveShadowStack(status iter.Seq2[string, []string]) bool {
	fields := maps.Collect(status)
	return len(fields) == 0 || slices.Contains(fields["x86_Thread_features"], "shstk")
}
