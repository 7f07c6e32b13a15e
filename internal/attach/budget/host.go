// Package budget decides when a process may have uprobes, from what they have cost.
// It is arithmetic on readings and on a clock that it is given: internal/attach takes
// the readings and acts on the answers. docs/heap.md describes the rules to users.
//
// Nothing here is safe for concurrent use.
package budget

import (
	"math/rand/v2"
	"time"
)

// Floor is the share of one core that a family of processes may always spend on probes,
// however little it runs.
const Floor = 0.005

// What the collector may spend of its own time, as shares of one core and at a stretch.
// The kernel locks every process that maps a file while it attaches to that file, so
// these protect bystanders too.
const (
	attachingShare, attachingAtOnce = 0.005, 2 * time.Second
	windowsShare, windowsAtOnce     = 0.008, 50 * time.Millisecond
	cleaningShare, cleaningAtOnce   = 0.002, 200 * time.Millisecond
)

const (
	// All new processes together are advanced what one busy process would earn in
	// advanceSaved, and advanceShare of its earnings from then on.
	advanceSaved = 3 * time.Second
	advanceShare = 0.1
	// lastingAge is when a new process is no longer taken for one of a stream of brief ones.
	lastingAge = time.Second
)

// Host holds what all processes share.
type Host struct {
	now    func() time.Time
	random *rand.Rand
	// share is the part of a process's CPU time that its probes may cost.
	share float64
	// advances pays for the probes of new processes, which have earned nothing yet.
	advances                     bucket
	attaching, windows, cleaning bucket
	// overrun is about what probes cost between the decision to remove them and their end.
	overrun time.Duration
}

// NewHost returns a host whose processes may spend the given share of their CPU time, as in 0.02.
func NewHost(share float64, now func() time.Time, random *rand.Rand) *Host {
	start := now()
	return &Host{
		now: now, random: random, share: share,
		advances:  fullBucket(advanceShare*share, times(advanceSaved, share), start),
		attaching: fullBucket(attachingShare, attachingAtOnce, start),
		windows:   fullBucket(windowsShare, windowsAtOnce, start),
		cleaning:  fullBucket(cleaningShare, cleaningAtOnce, start),
	}
}

// WaitToAttach returns how long a new process of the given age must wait for probes that
// have no Account. Those count every call, so a process that lasts always gets them.
func (h *Host) WaitToAttach(age time.Duration) time.Duration {
	if h.attaching.at(h.now()) > 0 {
		return 0
	}
	return max(0, lastingAge-age)
}

// ChargeAttaching takes the collector's work on the probes of a new process.
func (h *Host) ChargeAttaching(work time.Duration) { h.attaching.take(h.now(), work) }

// WaitToClean returns how long the next removal of inherited breakpoints must wait.
func (h *Host) WaitToClean() time.Duration { return h.cleaning.untilPaidOff(h.now()) }

// ChargeCleaning takes the collector's work on such a removal.
func (h *Host) ChargeCleaning(work time.Duration) { h.cleaning.take(h.now(), work) }
