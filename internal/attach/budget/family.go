package budget

import "time"

const (
	// familySavings lets the members of a family spend at the same moment.
	familySavings = 100 * time.Millisecond
	// Earnings are counted only after the floor has been paid for the same time. They are
	// therefore set against the floor's future income, for at most maxLead ahead.
	maxLead = time.Second
)

// family is a process and its forked descendants, each until it executes another program.
// Every member earns by its own CPU time, but they have only one floor between them.
type family struct {
	floor bucket
	// sampling counts the members in that state.
	sampling int
	// overBudgetAt is when a member last went over its budget.
	overBudgetAt time.Time
}

func newFamily(now time.Time) *family { return &family{floor: fullBucket(Floor, familySavings, now)} }

// record takes in what a member has earned by CPU time, and what its probes have cost.
// Earnings take the place of the floor, so the family gets the larger and not the sum.
func (f *family) record(now time.Time, earned, cost time.Duration) {
	f.floor.paidUntil = f.floor.paidUntil.Add(times(earned, 1/Floor))
	if latest := now.Add(maxLead); f.floor.paidUntil.After(latest) {
		f.floor.paidUntil = latest
	}
	f.floor.take(now, cost-earned)
}

// hasFloor reports whether a member may spend more than it has earned itself.
func (f *family) hasFloor(now time.Time) bool { return f.floor.at(now) > 0 }

// isQuiet reports whether a new member is likely to stay within its budget, being a copy of another.
func (f *family) isQuiet(now time.Time) bool {
	return f.sampling == 0 && now.Sub(f.overBudgetAt) > relapseWithin
}

// hasRoom reports whether one more member may live off the floor without crowding the others out.
func (f *family) hasRoom(now time.Time) bool { return f.floor.at(now) > familySavings/2 }
