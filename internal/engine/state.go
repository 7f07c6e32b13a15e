package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/engine/findings"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory/growth"
	"github.com/ebpfprof/ebpfprof/internal/memory/watch"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// stateVersion rises when the form changes. Every earlier one must stay readable.
	stateVersion = 1
	// maxSavedProcesses bounds a state, and maxStateBytes what is read as one.
	maxSavedProcesses, maxStateBytes = 1024, 256 << 20
)

// State is what one engine passes on to the next.
type State struct {
	Version int
	// Boot tells whether its pids and times still mean anything.
	Boot      string
	Processes []savedProcess
}

type savedProcess struct {
	PID, ExecCount uint32
	StartTime      uint64
	Readings       *growth.Series     `json:",omitempty"`
	Findings       []findings.Finding `json:",omitempty"`
}

func (p *savedProcess) id() bpf.SharedProcessId {
	return bpf.SharedProcessId{Pid: p.PID, ExecCount: p.ExecCount, StartTime: p.StartTime}
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

// ParseState reads what Engine.State has returned, in this or an earlier release.
func ParseState(saved []byte) (*State, error) {
	if len(saved) > maxStateBytes {
		return nil, fmt.Errorf("it has more than %d bytes", maxStateBytes)
	}
	var s State
	if err := json.Unmarshal(saved, &s); s.Version > stateVersion {
		return nil, fmt.Errorf("it has version %d, and this release reads up to %d", s.Version, stateVersion)
	} else if err != nil {
		return nil, err
	} else if s.Version < 1 {
		return nil, errors.New("it has no version")
	}
	for _, p := range s.Processes {
		for _, f := range p.Findings {
			lacksName := func(f *profile.Frame) bool { return f == nil || len(f.Lines) == 0 || f.Lines[0].Function == "" }
			if f.Sample.Value <= 0 || !slices.Contains(profile.HeapKinds(), f.Kind) || slices.ContainsFunc(f.Sample.Stack, lacksName) {
				return nil, fmt.Errorf("a leak of pid %d makes no sense", p.PID)
			}
		}
	}
	return &s, nil
}

// split returns nothing of a state from before the host last started. s may be nil.
func (s *State) split(log *zap.Logger) (watch.Readings, map[bpf.SharedProcessId]*findings.Process) {
	readings, found := watch.Readings{}, map[bpf.SharedProcessId]*findings.Process{}
	if s == nil || s.Boot != bootID() {
		return readings, found
	}
	for _, p := range s.Processes {
		if p.Readings != nil {
			readings[p.id()] = p.Readings
		}
		if len(p.Findings) > 0 {
			found[p.id()] = findings.Restore(p.Findings)
		}
	}
	log.Debug("Took over the state from before", zap.Int("trends", len(readings)), zap.Int("leaking_processes", len(found)))
	return readings, found
}

// State returns the verdicts and trends as of the last collection. It may follow Stop.
func (e *Engine) State() (saved []byte) {
	e.collector.with(func(co *collector) {
		s, readings := State{Version: stateVersion, Boot: bootID()}, co.readings
		add := func(id bpf.SharedProcessId, found []findings.Finding) {
			if len(s.Processes) < maxSavedProcesses {
				s.Processes = append(s.Processes, savedProcess{id.Pid, id.ExecCount, id.StartTime, readings[id], found})
			}
		}
		for id, p := range co.leaks.byProcess {
			add(id, p.Largest())
		}
		for id := range readings {
			if co.leaks.byProcess[id] == nil {
				add(id, nil)
			}
		}
		saved, _ = json.Marshal(s) // It has only numbers, strings and times of this century.
	})
	return saved
}
