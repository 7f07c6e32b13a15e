package budget

import "time"

const (
	// MaxWindow is the longest that a window lasts.
	MaxWindow = 200 * time.Millisecond
	minGap    = 20 * time.Millisecond
	// windowsUse is the part of the budget that windows get. The rest is for costs that go
	// unseen, such as cold caches.
	windowsUse = 0.6

	// A process returns to Tracing after it has been calm for minCalm. That doubles
	// with each relapse, because every change of state forgets the live blocks.
	minCalm, maxCalm = 2 * time.Second, 10 * time.Minute
	relapseWithin    = time.Minute
	// A Resting process has no windows to show that it is calm, so it waits restFactor times as long.
	restFactor = 15
)

// sampling is an account's part for the states Sampling and Resting.
type sampling struct {
	// due is when the next window may open, or the rest ends.
	due time.Time
	// calm is for how long windows must show little cost.
	calm time.Duration
	// earning is what the process earns by CPU time, as a share of one core. It was measured
	// at ratedAt, up to the reading rated.
	earning float64
	rated   Usage
	ratedAt time.Time
	// perFork is what a fork cost on average during Tracing, and overrun what the
	// removal of the probes then did.
	perFork, overrun time.Duration
	seen             observation
}

// observation is what windows have shown since calm was last judged.
type observation struct {
	since          time.Time
	forks          int64
	watched, traps time.Duration
	sawBurst       bool
}

// Window is what became of one window.
type Window struct {
	// Watched is how long all calls were probed, or 0 if the window measured something else.
	Watched time.Duration
	// CutShort is set if it ended early because of its cost.
	CutShort bool
	// Failed is set if its probes could not be attached.
	Failed bool
	// Restraint is how many times rarer windows should be than their cost allows.
	Restraint float64
	// Work is the collector's CPU time.
	Work time.Duration
	// Aside is what followed it, with fewer probes.
	Aside Aside
}

// Aside is a time in which only some calls were probed. It is paid for like a window,
// but says nothing of what tracing all would cost.
type Aside struct{ Length, Traps time.Duration }

func (a *Account) beginSampling() {
	now := a.lastAt
	a.family.overBudgetAt = now
	if a.calm == 0 || now.Sub(a.tracingSince) > relapseWithin {
		a.calm = minCalm
	} else {
		a.calm = min(2*a.calm, maxCalm)
	}
	if traced := a.last.Since(a.tracingFrom); traced.Forks > 0 {
		a.perFork = traced.Inherited / time.Duration(traced.Forks)
	}
	// Until it has been measured, the process is taken to keep one core busy.
	a.earning, a.rated, a.ratedAt = a.host.share, a.last, now
	a.enter(Sampling)
}

// Removed takes the reading at which the probes were off, after Settle had returned false.
func (a *Account) Removed(u Usage) {
	used, _ := a.count(u)
	a.overrun = used.Cost()
	a.host.overrun += (a.overrun - a.host.overrun) / 4
	a.debt, a.credit = min(maxDebt, a.debt+a.overrun+maxCredit), 0
	a.repayAdvance(u)
	a.due, a.seen = a.lastAt.Add(MaxWindow), observation{since: a.lastAt, forks: u.Forks}
}

// Rest moves a Sampling process that cannot have windows on to Resting.
func (a *Account) Rest() {
	a.due = a.host.now().Add(max(restFactor*a.calm, times(a.overrun, 1/(windowsUse*a.allowed()))))
	a.debt = 0
	a.enter(Resting)
}

// allowed returns the budget as a share of one core.
func (a *Account) allowed() float64 { return max(a.earning, Floor/float64(max(1, a.family.sampling))) }

// Next returns how long a Sampling or Resting process must be left alone. If that is 0, it
// is either Tracing again, or a window may open.
func (a *Account) Next(u Usage) (wait time.Duration) {
	wait = a.due.Sub(a.host.now())
	if wait > 0 {
		return wait
	}
	if a.state == Resting || a.isCalm(u) {
		a.Retry()
	}
	return 0
}

// Retry moves a Sampling or Resting process back to Tracing.
func (a *Account) Retry() {
	a.credit = creditLimit(a.earning)
	a.enter(Tracing)
}

// isCalm reports whether Tracing would have cost half the budget or less.
func (a *Account) isCalm(u Usage) bool {
	now, seen := a.host.now(), a.seen
	elapsed := now.Sub(seen.since)
	if elapsed < a.calm || seen.watched < MaxWindow {
		return false
	}
	a.seen = observation{since: now, forks: u.Forks}
	// Forks are counted all the time, so they need not fall within a window to be seen.
	forks := float64(u.Forks-seen.forks) * float64(a.perFork) / float64(elapsed)
	return !seen.sawBurst && float64(seen.traps)/float64(seen.watched)+forks <= a.allowed()/2
}

// AfterWindow takes the reading at the end of a window, and sets the time of the next.
// Windows come half as often until the debt is paid.
func (a *Account) AfterWindow(u Usage, w Window) {
	used, _ := a.count(u)
	now := a.lastAt
	if elapsed := now.Sub(a.ratedAt); elapsed > MaxWindow {
		a.earning = float64(a.earnings(u.Since(a.rated))) / float64(elapsed)
		a.rated, a.ratedAt = u, now
	}
	if w.Watched > 0 {
		a.seen.watched += w.Watched
		a.seen.traps += used.Traps - w.Aside.Traps
		a.seen.sawBurst = a.seen.sawBurst || w.CutShort && used.Traps > used.Inherited
	}

	repaid := min(a.debt, used.Cost())
	a.debt -= repaid
	charged := max(used.Cost()+repaid, times(used.Cost(), w.Restraint))
	// The gap is random, so that it cannot fall in step with the program.
	gap := times(charged, (0.5+a.host.random.Float64())/(windowsUse*a.allowed())) - w.Watched - w.Aside.Length
	if w.Failed {
		gap = max(gap, MaxWindow)
	}
	a.host.windows.take(now, w.Work)
	a.due = now.Add(max(gap, minGap, w.Watched, a.host.windows.untilPaidOff(now)))
}
