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

// accounts hands the table's entries to their processes, and deletes those that
// have ended. It is used under the event lock.
type accounts struct {
	probe *Probe
	// byID has the oldest first. A process that is selected again has two for a while.
	byID map[bpf.SharedProcessId][]*account
	// strangers had entries at the last collection, but were not known.
	strangers map[bpf.SharedProcessId]bool
	notices   probe.Notices
}

type account struct {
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

func newAccounts(p *Probe) accounts {
	return accounts{probe: p, byID: map[bpf.SharedProcessId][]*account{}, notices: probe.Notices{Log: p.env.Log}}
}

func (as *accounts) open(target *process.Process) {
	known := as.byID[target.ID]
	if len(known) == 0 || known[len(known)-1].process != target {
		target.Describe()
		as.byID[target.ID] = append(known, &account{process: target, at: kernel.Now(), cpu: process.CPUTime(target.PID())})
	}
}

func (as *accounts) collect(r *probe.Report) error {
	table, strangers := as.probe.table, map[bpf.SharedProcessId]bool{}
	err := table.each(func(k key, s *sums) {
		id := bpf.SharedProcessId(k.Process)
		if len(as.byID[id]) == 0 {
			// Its fork may be yet to be heard of. If not, it was never really selected.
			if strangers[id] = true; as.strangers[id] {
				table.take(k, s)
			}
			return
		}
		a := as.byID[id][0]
		if a.total == nil {
			a.total, a.threads = map[uint32]time.Duration{}, map[uint32]bool{}
		}
		if a.process.Ended != 0 || k.Tid != 0 && !a.hasThread(k.Tid) {
			table.take(k, s)
		}
		a.total[k.Function] += time.Duration(s.ProbeNs)
		if f := as.probe.numbers.function(k.Function); s.Count > 0 && f.name != "" {
			a.calls = append(a.calls, callOf(f, k, s))
		}
	})
	as.strangers = strangers

	for id, known := range as.byID {
		a := known[0]
		if a.calls != nil {
			r.For(a.process).Calls = profile.MergeCalls(a.calls)
			as.checkCost(a, r.EndOf(a.process))
		}
		a.cost, a.calls, a.threads, a.total = a.total, nil, nil, nil
		if as.byID[id] = slices.DeleteFunc(known, func(a *account) bool { return a.process.Ended != 0 }); len(as.byID[id]) == 0 {
			delete(as.byID, id)
		}
	}
	return err
}

func (a *account) hasThread(tid uint32) bool {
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
func (as *accounts) checkCost(a *account, now kernel.Time) {
	var cost time.Duration
	byName := map[string]time.Duration{}
	for number, total := range a.total {
		if more := total - a.cost[number]; more > 0 {
			cost += more
			byName[as.probe.numbers.function(number).name] += more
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
	as.notices.About("cost", a.process).Warn("Counting calls slows a process by more than 10%. Counts are exact, so it is not "+
		"throttled: leave out the functions that are called most",
		zap.Strings("functions", names[:min(len(names), namedFunctions)]),
		zap.Float64("estimated_percent_of_cpu_time", math.Round(100*min(1, float64(cost)/float64(used)))))
}
