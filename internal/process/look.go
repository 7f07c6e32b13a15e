package process

import (
	"cmp"
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// procDirectory is /proc/TID. Its methods are safe for concurrent use.
type procDirectory int

func (d procDirectory) path(name string) string { return "/proc/" + strconv.Itoa(int(d)) + "/" + name }

func (d procDirectory) source() slowio.Source { return slowio.Source{Thread: int(d)} }

// procFile is the result of reading one of a procDirectory's files.
type procFile struct {
	name    string
	content []byte
	cut     bool
	err     error
}

// read has no deadline, which suits only the files that need neither the process's
// memory nor its locks: status and cgroup.
func (d procDirectory) read(name string) procFile {
	file := procFile{name: name}
	f, err := os.Open(d.path(name))
	if err != nil {
		file.err = err
		return file
	}
	defer f.Close()
	file.content, file.cut, file.err = readBounded(f)
	return file
}

// readFromMemory is read for cmdline and environ.
func (d procDirectory) readFromMemory(name string) procFile {
	file, err := slowio.Call(d.source(), func() (procFile, error) { return d.read(name), nil }, nil)
	if err != nil {
		return procFile{name: name, err: err}
	}
	return file
}

func (d procDirectory) mappings() (mappings, error) {
	return slowio.Call(d.source(), func() (mappings, error) {
		f, err := os.Open(d.path("maps"))
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return parseMaps(f)
	}, nil)
}

// executable returns "" if it cannot be read.
func (d procDirectory) executable() string {
	target, _ := slowio.Call(d.source(), func() (string, error) { return os.Readlink(d.path("exe")) }, nil)
	return strings.TrimSuffix(target, deletedSuffix)
}

// reading is a part of what is known of a process, which a worker has to read.
type reading struct {
	// wanted is set until it has been read without a timeout.
	wanted bool
	fetch  *fetch
	// retry is when to read again after a timeout. Nobody waits for that read.
	retry kernel.Time
}

// settle notes how a read ended, and reports whether that was in time.
func (r *reading) settle(errs ...error) bool {
	r.fetch, r.retry, r.wanted = nil, 0, errors.Is(errors.Join(errs...), slowio.ErrTimeout)
	if r.wanted {
		r.retry = kernel.Now().Add(retryEvery)
	}
	return !r.wanted
}

// complete gets a wanted reading under way, and returns a timeout unless it is done.
// start returns the work, whose outcome must settle r.
func (p *Process) complete(r *reading, start func() func() outcome) error {
	if !r.wanted {
		return nil
	}
	if r.fetch == nil && kernel.Now() >= r.retry {
		r.fetch = p.fetch(start())
	}
	switch {
	case r.fetch != nil && !r.fetch.finish() && r.retry == 0:
		return p.Postpone(slowio.ErrPending)
	case r.wanted:
		return p.Postpone(slowio.ErrTimeout)
	}
	return nil
}

// description is what /proc says of a process, beside its mappings.
type description struct {
	executable                  string
	environment, status, cgroup procFile
	// commandLine is read only for the service's name.
	commandLine procFile
	root        *rootfs.Root
	rootErr     error
}

// readDetails returns the work that fills in Details.
func (p *Process) readDetails() func() outcome {
	directory, kernelThread, findsNames := p.directory(), p.kernelThread, p.tracker.findsNames
	return func() outcome {
		d := description{cgroup: directory.read("cgroup")}
		if !kernelThread {
			d.status = directory.read("status")
			d.executable, d.environment = directory.executable(), directory.readFromMemory("environ")
			if findsNames {
				d.commandLine = directory.readFromMemory("cmdline")
			}
			d.root, d.rootErr = rootfs.Open(directory.path("root"))
		}
		return outcome{func() { p.describe(&d) }, func() { closeRoot(d.root) }}
	}
}

func closeRoot(root *rootfs.Root) {
	if root != nil {
		_ = root.Close()
	}
}

// describe fills in Details. A process that is already gone keeps what it inherited.
func (p *Process) describe(d *description) {
	p.described = p.details.settle(d.environment.err, d.rootErr)
	current := p.IsCurrent()
	if d.executable != "" && current {
		p.executablePath = d.executable
	}
	if environment, ok := p.accept(d.environment); ok && current {
		p.takeServiceName(environment)
	}
	if cgroup, ok := p.accept(d.cgroup); ok && current {
		p.takeCgroups(cgroup)
	}
	// A forked worker often overwrites its command line with a title.
	if line := d.commandLine; line.err == nil && len(line.content) > 0 && current && p.commandName == "" {
		p.commandName = nameFromCommand(path.Base(p.executablePath), p.name, line.content)
	}
	status, _ := p.accept(d.status)
	p.takeIdentity(status)
	p.noteFailure(d.rootErr)
	if d.root != nil {
		if root, err := p.tracker.files.keepRoot(d.root); err != nil {
			p.noteFailure(err)
		} else {
			p.Details.Root = root
		}
	}
	p.setNames()
}

// setNames sets the names in Details from what has been read or inherited.
func (p *Process) setNames() {
	d := &p.Details
	d.ExecutablePath, d.ExecutableName = p.executablePath, p.name
	if d.ExecutablePath != "" {
		d.ExecutableName = path.Base(d.ExecutablePath)
	}
	d.ContainerID, d.PodUID = containerOf(p.cgroupFile)
	p.setServiceName()
}

// setServiceName depends on the selecting rule.
func (p *Process) setServiceName() {
	d := &p.Details
	d.InstanceID, d.NameIsGuessed = p.declared.instance, false
	switch {
	case p.choice.rule != nil && p.choice.rule.ServiceName != "":
		d.ServiceName = p.choice.rule.ServiceName
	case p.kernelThread:
		d.ServiceName = "kernel"
	case p.serviceVariable != "":
		d.ServiceName = p.serviceVariable
	case p.declared.service != "":
		d.ServiceName = p.declared.service
	case p.tracker.findsNames:
		d.ServiceName, d.NameIsGuessed = cmp.Or(unitOf(p.cgroupFile), p.commandName, d.ExecutableName), true
	default:
		d.ServiceName = d.ExecutableName
	}
}

func (p *Process) takeServiceName(environment []byte) {
	// A forked worker that overwrites its environment with a title keeps its parent's name.
	if p.Origin != Forked {
		p.serviceVariable, p.declared = "", declared{}
	}
	if p.tracker.findsNames {
		p.declared = cmp.Or(declaredIn(environment), p.declared)
	}
	if name, found := variable(environment, "OTEL_SERVICE_NAME="); len(name) > maxServiceName {
		p.refuse("service_name_too_large")
	} else if found {
		p.serviceVariable = string(name)
	}
}

func (p *Process) takeCgroups(file []byte) {
	p.cgroupFile = withHostPaths(string(file), p.tracker.cgroupRoot)
}

func (p *Process) takeIdentity(status []byte) {
	p.Details.OwnPID = p.PID()
	for key, values := range statusFields(status) {
		last, _ := strconv.Atoi(values[len(values)-1])
		switch key {
		case "NStgid":
			p.Details.OwnPID = last
		case "Uid": // The last is the one that its files get.
			p.Details.UID = uint32(last)
		}
	}
}
