package engine

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/engine/pods"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// interval is the figures of an interval between their gathering and their naming.
type interval struct {
	report    probe.Report
	batch     *stack.Batch
	processes []*process.Process
	// described has an entry for each of processes, still without profiles.
	described     []profile.Process
	isNameGuessed []bool
}

// addPods also names a service after its workload, unless it has been given a name.
func (in *interval) addPods(names *pods.Names) {
	names.Add(in.described)
	for i := range in.described {
		if p := &in.described[i]; in.isNameGuessed[i] && p.Pod.Name != "" {
			p.ServiceName = pods.Workload(p.Pod.Name)
		}
	}
}

func (in *interval) addStacks(target *process.Process) {
	figures := in.report.Processes[target]
	for _, unnamed := range figures.Profiles {
		for _, v := range unnamed.Values {
			in.batch.Add(target, v.Stack)
		}
	}
	for _, b := range slices.Concat(figures.Blocks, figures.Events) {
		in.batch.Add(target, b.Stack)
	}
}

func describe(target *process.Process) profile.Process {
	d := &target.Details
	described := profile.Process{
		PID:            target.PID(),
		ServiceName:    d.ServiceName,
		ExecutableName: d.ExecutableName,
		ExecutablePath: d.ExecutablePath,
		ContainerID:    d.ContainerID,
		PodUID:         d.PodUID,
		InstanceID:     d.InstanceID,
		Since:          target.BeganAt,
	}
	if target.Ended != 0 {
		described.Until = target.Ended.Wall()
	}
	return described
}

func (in *interval) snapshot() *profile.Snapshot {
	end := in.report.End.Wall()
	for i, target := range in.processes {
		figures, out := in.report.Processes[target], &in.described[i]
		out.Metrics, out.Calls = figures.Metrics, figures.Calls
		out.Blocks, out.Events = in.nameBlocks(target, figures.Blocks, end), in.nameBlocks(target, figures.Events, end)
		for _, unnamed := range figures.Profiles {
			named := unnamed.Profile
			for _, v := range unnamed.Values {
				named.Samples = append(named.Samples, profile.Sample{
					Stack:      in.batch.Frames(target, v.Stack),
					ThreadID:   int(v.Thread.ID),
					ThreadName: kernel.Comm(&v.Thread.Name),
					Value:      v.Value,
					Evidence:   v.Evidence,
				})
			}
			out.Profiles = append(out.Profiles, named)
		}
	}
	return &profile.Snapshot{Start: end.Add(in.report.Start.Sub(in.report.End)), End: end, Processes: in.described}
}

// nameBlocks dates blocks by one reading of the wall clock, which keeps their order.
func (in *interval) nameBlocks(target *process.Process, blocks []probe.Block, end time.Time) (named []profile.Block) {
	for _, b := range blocks {
		named = append(named, profile.Block{
			Heap: b.Heap, Address: b.Address, Size: b.Size, Freed: b.Freed, Leaked: b.Leaked,
			Time: end.Add(b.Time.Sub(in.report.End)), Stack: in.batch.Frames(target, b.Stack),
		})
	}
	return named
}
