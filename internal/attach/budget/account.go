package budget

import "time"

// State is what a process's budget allows.
//
//	Waiting -> Tracing <-> Sampling
//	              ^           |
//	              +- Resting <+
type State int

const (
	// Waiting is a new process that cannot pay for probes yet.
	Waiting State = iota
	// Tracing has its probes on all the time.
	Tracing
	// Sampling has them on only in short windows.
	Sampling
	// Resting has none, because windows are not possible. Tracing is tried again later.
	Resting
)

const (
	// maxCredit is what a busy process may spend at a stretch, and idleCredit what a nearly
	// idle one may. Between them it is what the process earns in savingTime. One that turns
	// busy spends this twice: what it had left, and what it has saved up since.
	maxCredit, idleCredit = 12 * time.Millisecond, 2 * time.Millisecond
	savingTime            = 600 * time.Millisecond
	// A credit below minCredit counts as spent: handling the next notice would cost more than that.
	minCredit = 500 * time.Microsecond
	// maxDebt lets a process fork now and then without losing its probes, though each
	// child may cost more than the parent's credit before it is cleaned.
	maxDebt = 30 * time.Millisecond
	// minEntryCost is what a new process must have earned to get probes without an advance.
	minEntryCost = 16 * time.Millisecond
	// minWait is the least time between two calls of Admit for one process.
	minWait = 100 * time.Millisecond
)

// Usage is a reading of a process. Each figure is a total that only grows.
type Usage struct {
	// CPU includes the two costs. It is the time of the process plus Children, which is
	// that of its descendants without probes of their own that have ended.
	CPU, Children time.Duration
	// Traps is what its own hits of probes have cost, and Inherited what has been
	// charged for descendants that ran with its breakpoints.
	Traps, Inherited time.Duration
	// Forks counts those descendants, with or without breakpoints.
	Forks int64
}

// Cost returns all that has been charged.
func (u Usage) Cost() time.Duration { return u.Traps + u.Inherited }

// Since returns the difference between two readings.
func (u Usage) Since(before Usage) Usage {
	return Usage{
		CPU: u.CPU - before.CPU, Children: u.Children - before.Children,
		Traps: u.Traps - before.Traps, Inherited: u.Inherited - before.Inherited, Forks: u.Forks - before.Forks,
	}
}

// Account is the budget of one process.
type Account struct {
	host   *Host
	family *family
	state  State
	opened time.Time
	// advanced is set while the host has paid for the first credit, and not been paid back.
	advanced bool

	// last is the reading up to which everything has been counted.
	last   Usage
	lastAt time.Time
	// credit is what it may still spend on tracing, and debt what it has overspent.
	credit, debt time.Duration
	// These are from when tracing last began.
	tracingSince time.Time
	tracingFrom  Usage

	sampling
}

// Open returns the account of a process that was running already. It is Tracing.
func (h *Host) Open() *Account {
	a := h.OpenNew(nil)
	a.state, a.credit = Tracing, maxCredit
	return a
}

// OpenNew returns the account of a process that has just begun. It is Waiting. parent is
// that of the process that forked it, and nil after an exec or if there is none.
func (h *Host) OpenNew(parent *Account) *Account {
	a := &Account{host: h, opened: h.now()}
	if parent != nil {
		a.family = parent.family
	} else {
		a.family = newFamily(a.opened)
	}
	return a
}

// State returns the current state.
func (a *Account) State() State { return a.state }

func (a *Account) enter(state State) {
	if a.state == Sampling {
		a.family.sampling--
	}
	a.state = state
	if state == Sampling {
		a.family.sampling++
	}
}

// earnings returns what a stretch of CPU time earns. Time in probes earns nothing.
func (a *Account) earnings(used Usage) time.Duration {
	return times(max(0, used.CPU-used.Cost()), a.host.share)
}

// Admit moves a Waiting process with the given CPU time on to Tracing, or returns when to
// ask again. It needs an advance from the host, or to have earned what probes may cost it.
func (a *Account) Admit(cpu time.Duration) (wait time.Duration) {
	h, now := a.host, a.host.now()
	// If it turns out to be busy, it must be able to pay for the removal of its probes too.
	entryCost := max(minEntryCost, 2*(idleCredit+h.overrun))
	untilBusyEnough := times(entryCost, 1/h.share) - cpu
	untilOldEnough := times(entryCost, 1/Floor) - now.Sub(a.opened)
	switch {
	case h.attaching.at(now) <= 0:
		return lastingAge
	case untilBusyEnough <= 0, untilOldEnough <= 0 && a.family.hasRoom(now):
		a.credit = idleCredit
	case a.family.isQuiet(now) && h.advances.at(now) >= maxCredit:
		h.advances.take(now, maxCredit)
		a.credit, a.advanced = maxCredit, true
	case untilOldEnough > 0:
		return max(minWait, min(untilBusyEnough, untilOldEnough))
	default:
		return max(minWait, min(untilBusyEnough, lastingAge))
	}
	a.enter(Tracing)
	return 0
}

// ChargeAttaching takes the collector's work on the probes of a new process.
func (a *Account) ChargeAttaching(work time.Duration) {
	a.host.ChargeAttaching(work)
	if a.advanced {
		a.host.advances.take(a.host.now(), work)
	}
}

// Begin takes the reading from which a period of Tracing counts.
func (a *Account) Begin(u Usage) {
	a.last, a.lastAt = u, a.host.now()
	a.tracingFrom, a.tracingSince = u, a.lastAt
}

// Allowance returns the value of Usage.Traps at which Settle must be called.
func (a *Account) Allowance() time.Duration { return a.last.Traps + a.credit }

// count takes in a reading, and returns what has been used and how long that took.
func (a *Account) count(u Usage) (used Usage, elapsed time.Duration) {
	now := a.host.now()
	used, elapsed = u.Since(a.last), max(now.Sub(a.lastAt), 1)
	a.last, a.lastAt = u, now
	a.family.record(now, a.earnings(used), used.Cost())
	return used, elapsed
}

// Settle renews the credit of a Tracing process. If it is over its budget, Settle returns
// false and moves it on to Sampling: remove its probes, and then call Removed.
// It is needed only when there has been a cost, so a quiet process causes no wake-ups.
func (a *Account) Settle(u Usage) bool {
	used, elapsed := a.count(u)
	income := a.earnings(used)
	limit := creditLimit(float64(income) / float64(elapsed))
	if a.family.hasFloor(a.lastAt) {
		income = max(income, times(elapsed, Floor))
	}
	repaid := min(a.debt, max(income/2, income-limit))
	borrowed := min(used.Inherited, maxDebt-(a.debt-repaid))
	a.debt += borrowed - repaid

	left := a.credit - (used.Cost() - borrowed)
	a.credit = max(left, min(limit, left+min(income-repaid, limit)))
	if a.credit >= minCredit {
		return true
	}
	a.beginSampling()
	return false
}

// creditLimit returns what a process may save up. rate is its earnings, as a share of one core.
func creditLimit(rate float64) time.Duration {
	return min(max(times(savingTime, rate), idleCredit), maxCredit)
}

// repayAdvance returns the advance to the host, less what the probes cost beyond the process's
// earnings. If that is more than the advance, the host pays the difference.
func (a *Account) repayAdvance(u Usage) {
	if a.advanced {
		a.advanced = false
		a.host.advances.take(a.host.now(), max(0, u.Cost()-a.earnings(u))-maxCredit)
	}
}

// Close takes the last reading, once the probes are off.
func (a *Account) Close(u Usage) {
	if !a.lastAt.IsZero() {
		a.count(u)
	}
	a.repayAdvance(u)
	a.enter(Waiting)
}
