package engine

import (
	"cmp"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine/findings"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// leaks has the findings of the selected processes.
type leaks struct {
	byProcess map[bpf.SharedProcessId]*findings.Process
	// log is for the verdicts.
	log           *zap.Logger
	probesComeOff bool
}

func newLeaks(c *config.Config, o *Options, restored map[bpf.SharedProcessId]*findings.Process) leaks {
	l := leaks{restored, o.Log, c.Heap.Attach == config.AttachGrowing}
	if !c.Leak.NeedsVerdict() {
		clear(l.byProcess)
		l.probesComeOff = false
	}
	if !c.Leak.NeedsVerdict() || o.ShowsLeaks {
		l.log = zap.NewNop()
	}
	return l
}

// living returns the processes with findings that are still selected. It needs the event lock.
func (l *leaks) living(t *process.Tracker) (living []*process.Process) {
	for id := range l.byProcess {
		if p := t.Selected(id); p != nil {
			living = append(living, p)
		}
	}
	return living
}

// update comes before brief processes are merged, while the snapshot has an entry for each of targets.
func (l *leaks) update(snapshot *profile.Snapshot, targets []*process.Process) {
	living := map[bpf.SharedProcessId]bool{}
	for i, target := range targets {
		figures, found := &snapshot.Processes[i], l.byProcess[target.ID]
		if leaked, _ := figures.Metrics.Sum(profile.HeapLeaked); found == nil && leaked == 0 {
			continue
		} else if found == nil {
			found = findings.Restore(nil)
		}
		for _, f := range found.Update(figures, snapshot.End, l.probesComeOff) {
			l.logVerdict(figures, &f)
		}
		l.byProcess[target.ID], living[target.ID] = found, figures.Until.IsZero() && !found.IsEmpty()
	}
	maps.DeleteFunc(l.byProcess, func(id bpf.SharedProcessId, _ *findings.Process) bool { return !living[id] })
}

func (l *leaks) logVerdict(p *profile.Process, f *findings.Finding) {
	s := f.Sample
	fields := []zap.Field{zap.Int("pid", p.PID), zap.String("service", p.ServiceName), zap.String("leaked", advice.Bytes(float64(s.Value)))}
	if rate, _ := p.Metrics.Sum(profile.MemoryGrowth); rate > 0 {
		fields = append(fields, zap.String("process_grows_by", advice.Bytes(rate)+"/s"))
	}
	if seconds, known := p.Metrics.Sum(profile.MemoryTimeToLimit); known {
		fields = append(fields, zap.Stringer("time_to_limit", time.Duration(min(seconds, 1e9))*time.Second))
	}
	cause := leafFirst(s.Stack)
	if cause == "" && len(s.Stack) > 0 {
		cause = s.Stack[0].Lines[0].Function
	}
	fields = append(fields, zap.String("cause", cause), zap.String("evidence", cmp.Or(string(s.Evidence.State), "growing")))
	for _, known := range [][2]string{{"type", s.Evidence.Type}, {"holder", s.Evidence.Holder}, {"pod", p.Pod.Name}, {"namespace", p.Pod.Namespace}} {
		if known[1] != "" {
			fields = append(fields, zap.String(known[0], known[1]))
		}
	}
	l.log.Warn("A process leaks", fields...)
}
