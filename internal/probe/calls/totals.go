package calls

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// Probes that add costlyShare to a process's CPU time get a warning, if that is
	// also noticeableShare of a core, and noticeableCost in the interval.
	costlyShare, noticeableShare = 0.10, 0.005
	noticeableCost               = 5 * time.Millisecond
	// namedFunctions is how many of the dearest the warning names.
	namedFunctions = 5
)

// totals hands the table's entries to their processes, and deletes those that
// have ended. It is used under the event lock.
type totals struct {
	probe *Probe
	// byID has the oldest first. A process that is selected again has two for a while.
	byID map[bpf.SharedProcessId][]*processTotals
	// strangers had entries at the last collection, but were not known.
	strangers map[bpf.SharedProcessId]bool
	notices   probe.Notices
}

type processTotals struct {
	process *process.Process
	// As of the last collection: the process's CPU time, and what each function's probes had cost.
	at   kernel.Time
	cpu  time.Duration
	cost map[uint32]time.Duration

	// Only within collect.
	calls   []profile.Call
	threads map[uint32]bool
	total   map[uint32]time.Duration
}

func newTotals(p *Probe) totals {
	return totals{probe: p, byID: map[bpf.SharedProcessId][]*processTotals{}, notices: probe.Notices{Log: p.env.Log}}
}

func (ts *totals) open(target *process.Process) {
	known := ts.byID[target.ID]
	if len(known) == 0 || known[len(known)-1].process != target {
		target.Describe()
		ts.byID[target.ID] = append(known, &processTotals{process: target, at: kernel.Now(), cpu: process.CPUTime(target.PID())})
	}
}

func (ts *totals) collect(r *probe.Report) error {
	table, strangers := ts.probe.table, map[bpf.SharedProcessId]bool{}
	err := table.each(func(k key, s *sums) {
		id := bpf.SharedProcessId(k.Process)
		if len(ts.byID[id]) == 0 {
			// Its fork may be yet to be heard of. If not, it was never really selected.
			strangers[id] = true
			if ts.strangers[id] {
				table.take(k, s)
			}
			return
		}
		a := ts.byID[id][0]
		if a.total == nil {
			a.total, a.threads = map[uint32]time.Duration{}, map[uint32]bool{}
		}
		if a.process.Ended != 0 || k.Tid != 0 && !a.hasThread(k.Tid) {
			table.take(k, s)
		}
		a.total[k.Function] += time.Duration(s.ProbeNs)
		if f := ts.probe.numbers.function(k.Function); s.Count > 0 && f.name != "" {
			a.calls = append(a.calls, callOf(f, k, s))
		}
	})
	ts.strangers = strangers

	for id, known := range ts.byID {
		a := known[0]
		if a.calls != nil {
			r.For(a.process).Calls = profile.MergeCalls(a.calls)
			ts.checkCost(a, r.EndOf(a.process))
		}
		a.cost, a.calls, a.threads, a.total = a.total, nil, nil, nil
		ts.byID[id] = slices.DeleteFunc(known, func(a *processTotals) bool { return a.process.Ended != 0 })
		if len(ts.byID[id]) == 0 {
			delete(ts.byID, id)
		}
	}
	return err
}

func (a *processTotals) hasThread(tid uint32) bool {
	alive, known := a.threads[tid]
	if !known {
		alive = a.process.HasThread(int(tid))
		a.threads[tid] = alive
	}
	return alive
}

func callOf(f function, k key, s *sums) profile.Call {
	c := profile.Call{
		CallSeries: profile.CallSeries{Group: f.group, Function: f.name, ThreadID: int(k.Tid)},
		Count:      int64(s.Count), Errors: int64(s.Errors), HasErrors: f.result != resultNothing,
		Time: time.Duration(s.Ns), Durations: s.Buckets,
	}
	if f.movesBytes {
		c.Bytes, c.HasBytes = int64(s.Bytes), true
	}
	return c
}

// checkCost warns if uprobes have slowed the process much in the interval.
func (ts *totals) checkCost(a *processTotals, now kernel.Time) {
	var cost time.Duration
	byName := map[string]time.Duration{}
	for number, total := range a.total {
		if more := total - a.cost[number]; more > 0 {
			cost += more
			byName[ts.probe.numbers.function(number).name] += more
		}
	}
	if cost == 0 {
		return
	}
	// The CPU time of a process that has ended cannot be read, so one core's stands in.
	elapsed, cpu := now.Sub(a.at), process.CPUTime(a.process.PID())
	used := cpu - a.cpu
	if a.process.Ended != 0 || cpu == 0 {
		used = elapsed
	}
	a.at, a.cpu = now, cpu
	if cost < noticeableCost || float64(cost) <= costlyShare*float64(used-cost) || float64(cost) <= noticeableShare*float64(elapsed) {
		return
	}
	names := slices.SortedFunc(maps.Keys(byName), func(a, b string) int { return cmp.Compare(byName[b], byName[a]) })
	ts.notices.About("cost", a.process).Warn("Counting calls slows a process by more than 10%. Counts are exact, so it is not "+
		"throttled: leave out the functions that are called most",
		zap.Strings("functions", names[:min(len(names), namedFunctions)]),
		zap.Float64("estimated_percent_of_cpu_time", math.Round(100*min(1, float64(cost)/float64(used)))))
}
