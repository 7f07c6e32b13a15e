package calls

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/attach"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var err32Bit = errors.New("it is a 32-bit file")

// userFunctions probes the functions of selected processes.
type userFunctions struct {
	*attach.Placer
	probe    *Probe
	searches []search
	programs struct {
		Single *ebpf.Program `ebpf:"on_call"`
		Multi  *ebpf.Program `ebpf:"on_call_multi"`
	}
	measuring sync.WaitGroup

	// Under the event lock. A search is explained once it has matched, or been warned of.
	explained []bool
	refused   []error
	failures  int64
	narrow    int64
	failed    bool
	notices   probe.Notices
}

func startUserFunctions(p *Probe) (*userFunctions, error) {
	if _, err := p.env.Uprobes.Load(); err != nil {
		return nil, err
	}
	spec, err := bpf.LoadUserCalls()
	if err != nil {
		return nil, err
	}
	uprobe.AddMultiCopy(spec, p.env.Kernel.Features, bpf.UserCallsProgOnCall)
	u := &userFunctions{probe: p, searches: searches(&p.env.Config.Calls), notices: probe.Notices{Log: p.env.Log}}
	u.explained, u.refused = make([]bool, len(u.searches)), make([]error, len(u.searches))
	// The costs only decide on a warning, for which typical ones will do.
	costs, done, _ := p.env.Uprobes.Attacher().Measure()
	u.measuring.Go(done)
	constants := map[string]any{bpf.UserCallsVarEmulatedNs: uint64(costs.Emulated), bpf.UserCallsVarSteppedNs: uint64(costs.Stepped)}
	if err := p.table.load(spec, constants, &u.programs); err != nil {
		u.measuring.Wait()
		return nil, err
	}
	u.Placer = p.env.Uprobes.NewPlacer(u, attach.PlacerOptions{})
	return u, nil
}

// Plan implements attach.Client.
func (u *userFunctions) Plan(o *process.Object, request string) (attach.Plan, error) {
	if o.ELF.Is32Bit() {
		return attach.Plan{}, err32Bit
	}
	var s *sites
	if request == "" {
		s = u.search(o)
	} else {
		if strings.HasPrefix(request, lateExits) {
			s = u.findLateExits(o)
		}
		s = answer(s, o.ELF, request)
	}
	if s == nil {
		return attach.Plan{}, nil
	}
	plain := uprobe.Program{Single: u.programs.Single, Multi: u.programs.Multi}
	onReturn := plain
	onReturn.OnReturn = true
	return attach.Plan{Request: s.request(), Stages: []attach.Stage{
		{Program: onReturn, Sites: s.returnProbes}, {Program: plain, Sites: s.exits},
		{Program: plain, Sites: s.entries}, {Program: plain, Sites: s.markers},
	}}, nil
}

// search returns nil if nothing is wanted of a file.
func (u *userFunctions) search(o *process.Object) (s *sites) {
	env := u.probe.env
	for i := range u.searches {
		search := &u.searches[i]
		matches, refusal := search.run(o)
		if errors.Is(refusal, slowio.ErrTimeout) {
			return nil // The engine has seen the timeout too, and will ask again.
		}
		if len(matches) == 0 && refusal == nil {
			continue
		}
		if s == nil {
			s = newSites(o.ELF)
		}
		var left []string
		var cause error
		for _, m := range matches {
			number, err := u.probe.numbers.number(m.function)
			if err == nil && search.entriesFirst {
				err = s.addEntries(m, number)
			} else if err == nil {
				err = s.addFunction(m, search.point, number, env.Kernel.Features.ReturnProbes)
			}
			if err != nil {
				left, cause = append(left, m.name), fmt.Errorf("%s: %w", m.name, err)
			}
		}
		log := env.Log.With(zap.String("pattern", search.label), zap.String("file", o.Path))
		if refusal != nil {
			log.Error("A pattern is not probed", zap.Error(refusal))
		} else if cause != nil {
			log.Warn("Some functions that a pattern matches are not probed", zap.Int("functions", len(left)), zap.Error(cause))
		}
		env.Do(func() {
			u.explained[i] = true
			if refusal != nil {
				u.refused[i] = refusal
			}
		})
	}
	return s
}

func (u *userFunctions) findLateExits(o *process.Object) (s *sites) {
	for _, search := range u.searches {
		if !search.entriesFirst {
			continue
		}
		matches, _ := search.run(o)
		for _, m := range matches {
			if s == nil {
				s = newSites(o.ELF)
			}
			if number, err := u.probe.numbers.number(m.function); err == nil {
				s.addLateExits(m, number)
			}
		}
	}
	return s
}

// Placed implements attach.Client.
func (u *userFunctions) Placed(target *process.Process, _ *process.Object, err error) {
	if errors.Is(err, err32Bit) {
		u.narrow++
		u.notices.About("32_bit", target).Info("The functions of a 32-bit process cannot be probed, so only its calls in the kernel are counted")
	} else if err != nil {
		u.failures++
		u.failed = true
		u.notices.About("attach", target).Warn("Cannot count the calls of a file's functions", zap.Error(err))
	} else if target.Origin != process.Found {
		u.notices.About("late", target).Info("A process's calls in user space are counted only from when its probes were in place",
			zap.Duration("after", kernel.Now().Sub(target.Began).Round(100*time.Microsecond)))
	}
}

// Interrupted implements attach.Client.
func (u *userFunctions) Interrupted(target *process.Process, why attach.Interruption) {
	// The engine logs a suspension, which concerns every process.
	if why == attach.ThreadExited {
		u.notices.About("interrupted", target).Warn("A process's main thread has exited before the others, " +
			"so its probes are attached again, and calls meanwhile are not counted")
	}
}

// warnOfUnmatched waits for the first interval, in which a launcher starts its programs.
func (u *userFunctions) warnOfUnmatched() {
	for i, search := range u.searches {
		if !u.explained[i] {
			u.explained[i] = true
			u.probe.env.Log.Warn("A pattern matches no function in the selected processes so far", zap.String("pattern", search.label))
		}
	}
}

func (u *userFunctions) collect(health *profile.Health) error {
	u.warnOfUnmatched()
	trouble := errors.Join(u.refused...)
	if u.failures > 0 {
		profile.AddCounts(health.FailedAttachments, map[string]int64{"attach_error": u.failures})
	}
	if u.narrow > 0 {
		profile.AddCounts(health.FailedAttachments, map[string]int64{"32_bit": u.narrow})
	}
	if u.failed {
		u.failed, trouble = false, errors.Join(trouble, errors.New("the calls of some files cannot be counted; the log has the reasons"))
	}
	return trouble
}

func (u *userFunctions) close() {
	u.Close()
	u.measuring.Wait()
	_ = errors.Join(u.programs.Single.Close(), u.programs.Multi.Close())
}
