package process

import (
	"bytes"
	"errors"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// The methods here implement facts. Rules are applied as events come, so these wait for
// /proc under the event lock, for up to slowio.Deadline. A forked child answers with what
// its parent last did, where a fork cannot change that.

func (p *Process) comm() (string, bool) { return p.name, true }

func (p *Process) executable() (string, bool) {
	if !p.kernelThread && !p.observed && (p.copyOf == nil || p.executablePath == "") {
		if target := p.directory().executable(); target != "" && p.IsCurrent() {
			p.executablePath = target
		}
	}
	return p.executablePath, p.kernelThread || p.executablePath != ""
}

func (p *Process) commandLine() (string, bool) {
	if p.kernelThread || p.copyOf != nil && p.arguments != "" {
		return p.arguments, true
	}
	file := p.directory().readFromMemory("cmdline")
	if errors.Is(file.err, slowio.ErrTimeout) {
		return p.arguments, p.arguments != "" // Each Refresh asks again.
	}
	content, ok := p.accept(file)
	line, ok := strings.ReplaceAll(string(bytes.TrimRight(content, "\x00")), "\x00", " "), ok && p.IsCurrent()
	p.arguments = ""
	if ok && len(line) <= maxKeptCommandLine {
		p.arguments = line
	}
	return line, ok
}

// cgroup is read even for a forked child, which clone3 can start in another.
func (p *Process) cgroup() (string, bool) {
	if file, ok := p.accept(p.directory().read("cgroup")); ok && p.IsCurrent() {
		p.takeCgroups(file)
	}
	return p.cgroupFile, p.cgroupFile != ""
}
