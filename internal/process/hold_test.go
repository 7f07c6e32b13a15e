package process

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// heldEvents is a tracker whose events only write down that they were handled.
type heldEvents struct {
	*Tracker
	process Process
	ready   bool
	handled []string
}

func newHeldEvents(maxBytes int) *heldEvents {
	return &heldEvents{Tracker: &Tracker{holds: map[*hold]bool{}, holdOf: map[uint32]*hold{}, maxHeldBytes: maxBytes}}
}

func (h *heldEvents) event(name string, needsFile bool) Step {
	return func(force bool) *Process {
		switch {
		case !needsFile || h.ready:
			h.handled = append(h.handled, name)
		case force || !h.process.IsWorthWaiting(slowio.ErrPending):
			h.handled = append(h.handled, "cut "+name)
		default:
			return &h.process
		}
		return nil
	}
}

func TestHeldEventsKeepTheirOrderAcrossAFork(t *testing.T) {
	h := newHeldEvents(1 << 20)
	h.Hold(1, 0, h.event("sample", true))
	h.holdFork(1, 2, h.event("fork", false))
	h.Hold(2, 0, h.event("child's exit", false))
	h.Hold(3, 0, h.event("stranger", false))
	h.Resume()
	require.Equal(t, []string{"stranger"}, h.handled)
	require.True(t, h.IsBusy(kernel.Now()))

	h.ready = true
	h.Resume()
	require.Equal(t, []string{"stranger", "sample", "fork", "child's exit"}, h.handled)
	require.False(t, h.IsBusy(kernel.Now()))
	require.Empty(t, h.holdOf)
}

func TestPastTheBoundHeldEventsAreCutAndNoneIsDropped(t *testing.T) {
	h := newHeldEvents(2500 + 3*stepBytes)
	h.Hold(1, 1000, h.event("allocation", true))
	h.Hold(1, 1000, h.event("free", false))
	require.Empty(t, h.handled)
	h.Hold(1, 1000, h.event("sample", true))
	require.Equal(t, []string{"cut allocation", "free", "cut sample"}, h.handled)
	require.Zero(t, h.heldBytes)
}

func TestATimeWhenTheCollectorStoodStillIsNotHeldAgainstATarget(t *testing.T) {
	now := kernel.Time(1)
	w := wait{tried: now}
	now = now.Add(100 * slowio.Deadline)
	require.False(t, w.isOver(now))
	for range slowio.Deadline/maxTurn - 2 {
		now = now.Add(maxTurn)
		require.False(t, w.isOver(now))
	}
	require.True(t, w.isOver(now.Add(maxTurn)))
}
