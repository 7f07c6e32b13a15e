package process

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// answerSlowly holds events of the given age that each need a read, and answers one read
// in each maxTurn. It dates the times back instead of waiting.
func answerSlowly(events int, age time.Duration) (h *heldEvents, whole, cut int) {
	h = newHeldEvents(1 << 20)
	answered := 0
	for i := range events {
		h.Hold(1, 0, func(force bool) *Process {
			switch {
			case i < answered:
				whole++
			case force:
				cut++
			default:
				return &h.process
			}
			return nil
		})
	}
	for held := h.holdOf[1]; len(held.steps) > 0; h.Resume() {
		answered++
		held.tried = kernel.Now().Add(-maxTurn)
		held.steps[0].queued = kernel.Now().Add(-age)
	}
	return h, whole, cut
}

const turnsInDeadline = int(slowio.Deadline / maxTurn)

func TestAProcessThatAnswersEachReadIsWaitedForPastTheDeadline(t *testing.T) {
	h, whole, cut := answerSlowly(3*turnsInDeadline, 0)
	require.Equal(t, 3*turnsInDeadline, whole)
	require.Zero(t, cut)
	require.Zero(t, h.process.slowUntil)
}

func TestProgressNoLongerPutsOffTheDeadlineOfEventsThatWereHeldTooLong(t *testing.T) {
	h, whole, cut := answerSlowly(3*turnsInDeadline, maxHeldFor)
	require.Equal(t, turnsInDeadline, whole)
	require.Equal(t, 2*turnsInDeadline, cut)
	require.NotZero(t, h.process.slowUntil, "it is not waited for again at once")
	require.False(t, h.IsBusy(kernel.Now()))
}
