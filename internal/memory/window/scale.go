package window

import (
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// unscaled is what windows have seen since the last estimate. It stands for all that the process
// has done since then.
type unscaled struct {
	// cpu and at are the process's CPU time without that of probes, and the time, at that estimate.
	cpu time.Duration
	at  kernel.Time
	// windows have been open for the time watched, of which probes took spent.
	windows        int
	watched, spent time.Duration
	// unread is those of the allocations whose windows were not whole, and so left no survivors.
	allocations, unread int
	// net is the allocations less the frees of the whole windows. roughNet is the part that has
	// been counted by a rough weight, as roughBlocks.
	net, roughNet int64
	roughBlocks   float64
}

// Scale makes what has been seen since the last estimate stand for all that happened, given the
// process's CPU time without that of probes. If ok is false there is no estimate of the allocation
// rate, so only survivors get weights, and rough ones. hopeless is set if there has been none for staleAfter windows.
func (e *Estimator) Scale(cpu time.Duration, now kernel.Time) (ok, hopeless bool) {
	u, byClock := &e.unscaled, e.rate.goesByClock()
	ok, hopeless = byClock || e.perSecond > 0, !byClock && e.estimateAge > staleAfter
	if u.windows == 0 {
		return ok, hopeless
	}
	// A process that sleeps between requests makes up for about half of the time that probes take.
	elapsed, used := float64(now.Sub(u.at)), (cpu - u.cpu).Seconds()
	byTime := max(1, elapsed/float64(max(1, u.watched)))
	weight := byTime
	switch {
	case byClock:
		weight = max(1, elapsed/float64(max(1, u.watched-min(u.spent, u.watched)/2)))
		if u.allocations > 0 && used > 0 {
			e.setEstimate(weight * float64(u.allocations) / used)
		}
	case ok:
		weight = max(1, e.perSecond*used/float64(max(1, u.allocations)))
	case !hopeless:
		e.weighRoughly(weight)
		return false, false
	}
	if ok {
		e.heap.Scale(weight)
	} else {
		e.heap.Scale(0)
	}
	e.weigh(weight)
	e.Overweight = max(1, weight/byTime, e.Overweight*decay)
	*u = unscaled{cpu: cpu, at: now}
	return ok, hopeless
}

// weigh gives the survivors since the last estimate their final weight.
func (e *Estimator) weigh(weight float64) {
	u := &e.unscaled
	e.unclaimed += weight * float64(u.allocations)
	if read := u.allocations - u.unread; read > 0 {
		weight, e.unclaimed = e.unclaimed/float64(read), 0
	}
	for _, kept := range e.blocks {
		if kept.weight == 0 || kept.rough {
			e.setWeight(kept, weight)
			kept.rough = false
		}
	}
	e.Weight = weight
	e.NetBlocks += weight*float64(u.net) - u.roughBlocks
}

// weighRoughly lets the new survivors count as evidence until there is an estimate.
func (e *Estimator) weighRoughly(weight float64) {
	for _, kept := range e.blocks {
		if kept.weight == 0 {
			e.setWeight(kept, weight)
			kept.rough = true
		}
	}
	u := &e.unscaled
	e.Weight = weight
	added := weight * float64(u.net-u.roughNet)
	e.NetBlocks, u.roughBlocks, u.roughNet = e.NetBlocks+added, u.roughBlocks+added, u.net
}
