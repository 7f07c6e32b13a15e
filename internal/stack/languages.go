package stack

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// languages finds the runtime of each process that has samples.
type languages struct {
	runtimes  []runtimes.Runtime
	log       *zap.Logger
	builds    map[*process.Object]*examination
	processes map[bpf.SharedProcessId]*language
	functions functions

	// Reused from one sample to the next.
	input  runtimes.Input
	noCopy stackCopy
	native []frame
	woven  []runtimes.Frame
}

// examination is the search for a runtime in a file.
type examination struct {
	*slowio.Job[runtimes.Build]
	isLogged bool
}

// language is the runtime of a process.
type language struct {
	// Instance is nil while none has been found. lookedAt is then the process's Changes at the last look, plus one.
	runtimes.Instance
	lookedAt int
	object   *process.Object
	bias     uint64
}

func newLanguages(o Options) languages {
	return languages{
		runtimes: o.Runtimes, log: o.Log, builds: map[*process.Object]*examination{}, processes: map[bpf.SharedProcessId]*language{},
		functions: functions{limit: o.FunctionBytes},
	}
}

// Update implements process.Listener. Other processes than these are looked at with their first sample, so
// that idle and brief ones cost nothing. That sample has only native frames.
func (r *Resolver) Update(p *process.Process) {
	if p.Included() && p.Origin != process.Forked || r.languages.inheritedBy(p) != nil {
		_, _ = r.languages.of(p) // A timeout brings another Update.
	}
}

// Remove implements process.Listener.
func (r *Resolver) Remove(p *process.Process) {
	if l := r.languages.processes[p.ID]; l != nil && l.Instance != nil {
		l.Detach()
	}
	delete(r.languages.processes, p.ID)
}

// RuntimeOf returns the kind of a process's own frames, or "" unless it is known to have such.
func (r *Resolver) RuntimeOf(p *process.Process) profile.FrameKind {
	if l, _ := r.languages.of(p); l != nil {
		return l.Kind()
	}
	return ""
}

// JITOf returns the file that has the JVM or V8 of a process, or nil.
func (r *Resolver) JITOf(p *process.Process) *process.Object {
	if l := r.languages.processes[p.ID]; l != nil && l.Instance != nil && l.Kind() != profile.FramePython {
		return l.object
	}
	return nil
}

// CollectedHeapsOf returns nil unless a process is known to have a runtime that tells of its garbage collections.
func (r *Resolver) CollectedHeapsOf(p *process.Process) runtimes.Collected {
	if l, _ := r.languages.of(p); l != nil {
		collected, _ := l.Instance.(runtimes.Collected)
		return collected
	}
	return nil
}

// of returns nil unless the process has a runtime. Its error is a timeout.
func (ls *languages) of(p *process.Process) (*language, error) {
	if len(ls.runtimes) == 0 || p.IsKernelThread() {
		return nil, nil
	}
	l := ls.processes[p.ID]
	if l == nil && p.Ended == 0 {
		l = &language{}
		ls.processes[p.ID] = l
	}
	if l != nil && l.Instance == nil && l.lookedAt != p.Changes()+1 {
		if err := ls.look(p, l); err != nil {
			return nil, err
		}
		l.lookedAt = p.Changes() + 1
	}
	if l == nil || l.Instance == nil {
		return nil, nil
	}
	return l, nil
}

// inheritedBy returns the runtime of the parent while a fork is being handled, or nil.
func (ls *languages) inheritedBy(p *process.Process) *language {
	if p.CopyOf() == nil {
		return nil
	}
	if l := ls.processes[p.CopyOf().ID]; l != nil && l.Instance != nil && ls.builds[l.object] != nil {
		return l
	}
	return nil
}

func (ls *languages) look(p *process.Process, l *language) error {
	if parent := ls.inheritedBy(p); parent != nil {
		build, _ := ls.builds[parent.object].Result()
		ls.attach(p, l, build, *parent)
		return nil
	}
	files, err := p.ProgramAnd(func(library string) bool {
		return slices.ContainsFunc(ls.runtimes, func(r runtimes.Runtime) bool { return r.MayBeIn(library) })
	})
	for o, m := range files {
		build, err := ls.examine(p, o)
		if err != nil {
			return p.Postpone(err)
		}
		if address, ok := o.ELF.Address(m.Offset); build != nil && ok {
			ls.attach(p, l, build, language{object: o, bias: m.Start - address})
			break
		}
	}
	return err
}

// attach takes the file, its place and the parent's Instance from like.
func (ls *languages) attach(p *process.Process, l *language, build runtimes.Build, like language) {
	if in, err := build.Attach(p, like.bias, like.Instance); err != nil {
		ls.logOnce(p, like.object, err)
	} else {
		*l = language{Instance: in, object: like.object, bias: like.bias}
	}
}

// examine returns nil if a file has no runtime whose frames can be read. Its error is a timeout.
func (ls *languages) examine(p *process.Process, o *process.Object) (runtimes.Build, error) {
	e := ls.builds[o]
	if e == nil {
		e = &examination{Job: slowio.Start(func() (build runtimes.Build, err error) {
			timeout := o.ELF.Attempt(func() {
				for i := 0; i < len(ls.runtimes) && build == nil && err == nil; i++ {
					build, err = ls.runtimes[i].Examine(o.ELF)
				}
			})
			return build, errors.Join(timeout, err)
		})}
		ls.builds[o] = e
		e.Await(p.Allowance())
	}
	if !e.IsDone() {
		return nil, slowio.ErrPending
	}
	build, err := e.Result()
	if errors.Is(err, slowio.ErrTimeout) {
		delete(ls.builds, o)
		return nil, slowio.ErrTimeout
	} else if errors.Is(err, runtimes.ErrUnsupported) {
		ls.logOnce(p, o, err)
	}
	return build, nil
}

func (ls *languages) logOnce(p *process.Process, o *process.Object, err error) {
	if e := ls.builds[o]; !e.isLogged {
		e.isLogged = true
		runtimes.LogRefusal(ls.log, p.PID(), o.Path, err)
	}
}
