package budget

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ms = time.Millisecond

// world is a host with the default budget, whose clock moves only when told to.
type world struct {
	*Host
	clock time.Time
}

func newWorld() *world {
	w := &world{clock: time.Unix(1e9, 0)}
	w.Host = NewHost(0.02, func() time.Time { return w.clock }, rand.New(rand.NewPCG(1, 2)))
	return w
}

func (w *world) pass(d time.Duration) { w.clock = w.clock.Add(d) }

// target plays the engine's part for one process.
type target struct {
	*Account
	usage Usage
}

func (w *world) running() *target {
	p := &target{Account: w.Open()}
	p.Begin(p.usage)
	return p
}

// child returns a new process, and whether it gets probes at once.
func (w *world) child(parent *Account) (*target, bool) {
	p := &target{Account: w.OpenNew(parent)}
	admitted := p.Admit(0) == 0
	if admitted {
		p.Begin(p.usage)
	}
	return p, admitted
}

// use adds work of the process's own, and the cost of the traps that come with it while it
// is Tracing. Like the kernel, it reports only when the allowance is used up.
func (p *target) use(cpu, traps time.Duration) {
	if p.State() != Tracing {
		traps = 0
	}
	p.usage.CPU += cpu + traps
	p.usage.Traps += traps
	if traps > 0 && p.usage.Traps >= p.Allowance() && !p.Settle(p.usage) {
		p.Removed(p.usage)
	}
}

// fork adds a child that has run with the process's breakpoints, if it has any.
func (p *target) fork(cost time.Duration) {
	p.usage.Forks++
	if p.State() == Tracing {
		p.usage.CPU += cost
		p.usage.Inherited += cost
		if !p.Settle(p.usage) {
			p.Removed(p.usage)
		}
	}
}

// sample runs a window of the given cost, if one is due.
func (p *target) sample(cost time.Duration, window Window) {
	if p.State() == Tracing || p.Next(p.usage) > 0 {
		return
	}
	if p.State() == Tracing {
		p.Begin(p.usage)
		return
	}
	p.usage.CPU += cost
	p.usage.Traps += cost
	p.AfterWindow(p.usage, window)
}

// burst traps without a pause until the probes come off, and returns what that cost.
func (w *world) burst(p *target) time.Duration {
	before := p.usage.Traps
	for p.State() == Tracing {
		w.pass(ms / 10)
		p.use(0, ms/10)
	}
	return p.usage.Traps - before
}

func TestAProcessIsTracedUpToItsShareOrTheFloor(t *testing.T) {
	for name, c := range map[string]struct {
		// These are for each 10 ms.
		cpu, traps time.Duration
		want       State
	}{
		"busy, 1.8% of its time":     {10 * ms, 180 * time.Microsecond, Tracing},
		"busy, 2.2% of its time":     {10 * ms, 220 * time.Microsecond, Sampling},
		"nearly idle, 0.45% of core": {ms / 10, 45 * time.Microsecond, Tracing},
		"nearly idle, 0.55% of core": {ms / 10, 55 * time.Microsecond, Sampling},
	} {
		w := newWorld()
		p := w.running()
		for range 60 * 100 {
			w.pass(10 * ms)
			p.use(c.cpu, c.traps)
		}
		assert.Equal(t, c.want, p.State(), name)
	}
}

func TestALongIdleStretchDoesNotPayForOneBurst(t *testing.T) {
	w := newWorld()
	p := w.running()
	// It uses up the credit that it began with, and then sleeps.
	for range 1000 {
		w.pass(10 * ms)
		p.use(ms/10, ms/40)
	}
	w.pass(time.Hour)
	assert.LessOrEqual(t, w.burst(p), 4*ms+ms/2)
}

func TestABusyProcessMaySaveUpMore(t *testing.T) {
	w := newWorld()
	p := w.running()
	w.pass(time.Minute)
	p.use(time.Minute, 0)
	assert.InDelta(t, 24*ms, w.burst(p), float64(ms))
}

func TestAnOccasionalForkCostsAParentNoProbes(t *testing.T) {
	w := newWorld()
	p := w.running()
	for range 100 {
		p.fork(20 * ms)
		w.pass(10 * time.Second)
	}
	assert.Equal(t, Tracing, p.State())
}

func TestChildrenAreChargedToTheirParent(t *testing.T) {
	w := newWorld()
	p := w.running()
	// Windows see no allocation of the parent's own, but it is not taken for calm.
	for range 10 * 60 * 100 {
		w.pass(10 * ms)
		p.fork(ms)
		p.sample(0, Window{Watched: 10 * ms})
	}
	assert.Equal(t, Sampling, p.State())
	assert.LessOrEqual(t, p.usage.Inherited, 50*ms)
}

// stream runs a minute of new processes that would trap without end, and returns what they cost.
func (w *world) stream(parent *Account) (cost time.Duration) {
	for range 60 * 1000 {
		w.pass(ms)
		p, admitted := w.child(parent)
		if admitted {
			cost += w.burst(p)
		}
		p.Close(p.usage)
	}
	return cost
}

func TestANewProcessBringsNoFreshAllowance(t *testing.T) {
	w := newWorld()
	assert.InDelta(t, 60*ms+120*ms, w.stream(nil), float64(maxCredit), "programs share the host's advances")

	w = newWorld()
	assert.LessOrEqual(t, w.stream(w.running().Account), 2*(maxCredit+ms), "children learn from their siblings")
}

func TestAnAdvanceThatWasNotNeededIsGivenBack(t *testing.T) {
	w := newWorld()
	for range 1000 {
		p, admitted := w.child(nil)
		require.True(t, admitted)
		p.Close(p.usage)
	}
}

// waited returns how long a new process that uses so much of a core waits for its probes.
func (w *world) waited(parent *Account, cores float64) time.Duration {
	p, began := w.OpenNew(parent), w.clock
	for wait := p.Admit(0); wait > 0; wait = p.Admit(times(w.clock.Sub(began), cores)) {
		w.pass(wait)
		w.advances.take(w.clock, w.advances.at(w.clock))
	}
	return w.clock.Sub(began)
}

func TestAProcessThatLastsGetsProbesWithoutAnAdvance(t *testing.T) {
	w := newWorld()
	parent := w.running().Account
	w.stream(parent)
	assert.Equal(t, 800*ms, w.waited(parent, 1))
	assert.Equal(t, 3200*ms, w.waited(parent, 0))
}

func TestWhereProbesComeOffSlowlyANewProcessMustEarnThatToo(t *testing.T) {
	w := newWorld()
	for range 20 {
		p := w.running()
		p.usage.Traps = time.Second
		require.False(t, p.Settle(p.usage))
		p.usage.Traps += 100 * ms
		p.Removed(p.usage)
	}
	w.advances.take(w.clock, time.Hour)
	assert.InDelta(t, 10*time.Second, w.waited(nil, 1), float64(time.Second))
}

func TestAFamilyHasOneFloor(t *testing.T) {
	for name, c := range map[string]struct{ forked, want int }{"a family": {1, 1}, "strangers": {0, 10}} {
		w := newWorld()
		first := w.running()
		all := []*target{first}
		for len(all) < 10 {
			p := &target{Account: w.OpenNew([]*Account{nil, first.Account}[c.forked])}
			for wait := p.Admit(0); wait > 0; wait = p.Admit(0) {
				w.pass(wait)
			}
			p.Begin(p.usage)
			all = append(all, p)
		}
		// Each would take 0.4% of a core.
		var cost time.Duration
		const length = 10 * time.Minute
		for range length / (10 * ms) {
			w.pass(10 * ms)
			for _, p := range all {
				p.use(ms/10, 40*time.Microsecond)
				p.sample(200*time.Microsecond, Window{Watched: 50 * ms})
			}
		}
		for _, p := range all {
			cost += p.usage.Cost()
		}
		assert.InDelta(t, 0.75, float64(cost)/float64(length)/Floor/float64(c.want), 0.25, name)
	}
}

// sampleFor keeps one core busy, and returns the share of it that windows of 3 ms took.
func (w *world) sampleFor(length time.Duration, window Window, all ...*target) float64 {
	before := all[0].usage.Traps
	for range length / ms {
		w.pass(ms)
		for _, p := range all {
			p.use(ms, ms)
			p.sample(3*ms, window)
		}
	}
	return float64(all[0].usage.Traps-before) / float64(length)
}

func TestWindowsKeepToTheirPartOfTheBudget(t *testing.T) {
	w := newWorld()
	p := w.running()
	w.burst(p)
	assert.InDelta(t, 0.012, w.sampleFor(5*time.Minute, Window{Watched: 3 * ms}, p), 0.001)
	assert.InDelta(t, 0.003, w.sampleFor(5*time.Minute, Window{Watched: 3 * ms, Restraint: 4}, p), 0.0005)
}

func TestAllWindowsTogetherKeepToTheCollectorsBudget(t *testing.T) {
	w := newWorld()
	var all []*target
	for range 20 {
		all = append(all, w.running())
		w.burst(all[len(all)-1])
	}
	// The collector works as long as each window costs its target.
	assert.InDelta(t, windowsShare/20, w.sampleFor(5*time.Minute, Window{Watched: 3 * ms, Work: 3 * ms}, all...), 0.00005)
}

// untilTracing runs windows that see nothing, and returns how long it took.
func (w *world) untilTracing(p *target) time.Duration {
	began := w.clock
	for p.State() != Tracing {
		w.pass(10 * ms)
		p.sample(0, Window{Watched: MaxWindow})
	}
	return w.clock.Sub(began)
}

func TestCalmMustLastTwiceAsLongAfterEachRelapse(t *testing.T) {
	w := newWorld()
	p := w.running()
	for _, want := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second} {
		w.burst(p)
		assert.InDelta(t, want, w.untilTracing(p), float64(MaxWindow))
	}
	w.pass(2 * time.Minute)
	w.burst(p)
	assert.InDelta(t, 2*time.Second, w.untilTracing(p), float64(MaxWindow))
}

func TestWithoutWindowsTracingIsTriedAgainAfterARest(t *testing.T) {
	w := newWorld()
	p := w.running()
	w.burst(p)
	p.Rest()
	assert.Equal(t, Resting, p.State())
	assert.Equal(t, 30*time.Second, w.untilTracing(p))
}

func TestTheCollectorsOwnWorkIsSpacedOut(t *testing.T) {
	w := newWorld()
	assert.Zero(t, w.WaitToAttach(0)+w.WaitToClean())

	w.ChargeAttaching(3 * time.Second)
	assert.Equal(t, 900*ms, w.WaitToAttach(100*ms))
	assert.Zero(t, w.WaitToAttach(time.Second), "counted calls wait only until a process has shown that it lasts")
	_, admitted := w.child(nil)
	assert.False(t, admitted)

	w.ChargeCleaning(cleaningAtOnce + 2*ms)
	assert.Equal(t, time.Second, w.WaitToClean())
}
