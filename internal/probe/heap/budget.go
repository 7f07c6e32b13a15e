package heap

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

const (
	// idleShare of one core may be spent on any process, however little it runs.
	idleShare = 0.005
	// burst is how much probes may cost at a stretch. A process that turns busy
	// gets at most two: what it had left, and what it has saved up since.
	burst = 12 * time.Millisecond
	// Below minCredit, asking again would cost more than it allows.
	minCredit = time.Millisecond

	// What the collector may spend, as shares of one core, on the windows of all
	// processes and on attaching to new ones. The kernel locks the address space of
	// every process that maps a file while it attaches, so this protects bystanders too.
	hostWindowShare = 0.008
	hostAttachShare = 0.005
	hostAttachBurst = 2 * time.Second
	hostWindowBurst = 50 * time.Millisecond
)

// usage is a reading of a process's clocks.
type usage struct {
	at kernel.Time
	// cpu includes spent, which is what the probes have cost.
	cpu, spent time.Duration
}

// earned returns what probes were allowed to cost between two readings.
func (u usage) earned(since usage, share float64) time.Duration {
	own := u.cpu - since.cpu - (u.spent - since.spent)
	return time.Duration(max(share*float64(own), idleShare*float64(u.at.Sub(since.at))))
}

// account is a token bucket for full tracing. It is only settled when the kernel
// finds the credit used up, so a quiet process costs no wake-ups.
type account struct {
	last   usage
	credit time.Duration
}

// settle returns false if the process is over its budget.
func (a *account) settle(now usage, share float64) bool {
	a.credit = min(burst, a.credit-(now.spent-a.last.spent)+now.earned(a.last, share))
	a.last = now
	return a.credit >= minCredit
}

// hostBudget spaces out work of the collector's. It is safe for concurrent use.
type hostBudget struct{ microseconds *rate.Limiter }

func newHostBudget(share float64, burst time.Duration) hostBudget {
	return hostBudget{rate.NewLimiter(rate.Limit(share*1e6), int(burst.Microseconds()))}
}

// reserve takes cost from the budget. Reservations are served in turn.
func (h hostBudget) reserve(cost time.Duration) *rate.Reservation {
	return h.microseconds.ReserveN(time.Now(), min(int(max(cost, 0).Microseconds()), h.microseconds.Burst()))
}

func (h hostBudget) isSpent() bool { return h.microseconds.Tokens() <= 0 }
