package watch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/kernel/cgroup"
)

func TestTheAlarmRingsOnceEachTimeTheRoomHalves(t *testing.T) {
	g := &gauge{step: steps}
	var rang []int64
	for _, used := range []int64{50, 79, 81, 79, 82, 91, 92, 99, 99, 10, 85} {
		if g.observe(cgroup.Usage{Used: used, Limit: 100}, time.Time{}) {
			rang = append(rang, used)
		}
	}
	assert.Equal(t, []int64{81, 91, 99, 85}, rang)
}

func TestAFullPoolThatDoesNotGrowIsLookedAtLessAndLess(t *testing.T) {
	g, full := &gauge{step: steps}, cgroup.Usage{Used: 99 << 20, Limit: 100 << 20}
	for range 30 {
		assert.False(t, g.observe(full, time.Time{}))
	}
	assert.Equal(t, restingPause, g.pause)
	full.Used++
	g.observe(full, time.Time{})
	assert.Equal(t, shortestPause, g.pause)
}
