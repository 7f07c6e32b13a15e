package budget

import "time"

// bucket is a token bucket of CPU time. It can go into debt, because what work costs
// is known only afterwards.
type bucket struct {
	// rate is its income, as a share of one core.
	rate    float64
	size    time.Duration
	balance time.Duration
	// paidUntil is the time up to which the income is in balance.
	paidUntil time.Time
}

func fullBucket(rate float64, size time.Duration, now time.Time) bucket {
	return bucket{rate: rate, size: size, balance: size, paidUntil: now}
}

// at returns the balance at the given time.
func (b *bucket) at(now time.Time) time.Duration {
	if elapsed := now.Sub(b.paidUntil); elapsed > 0 {
		b.balance, b.paidUntil = min(b.size, b.balance+times(elapsed, b.rate)), now
	}
	return b.balance
}

// take pays a cost, or takes a refund if that is negative.
func (b *bucket) take(now time.Time, cost time.Duration) {
	b.balance = min(b.size, b.at(now)-cost)
}

// untilPaidOff returns how long it takes to get out of debt.
func (b *bucket) untilPaidOff(now time.Time) time.Duration {
	return times(max(0, -b.at(now)), 1/b.rate)
}

func times(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
