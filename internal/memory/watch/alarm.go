package watch

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel/cgroup"
)

const (
	// An early collection comes each time the room that is left halves, from a fifth of the limit
	// on. There are steps such steps, and at most that many collections between two intervals.
	firstStep = 0.2
	steps     = 4
	// A pool is looked at again before it could fill at fastestGrowth, in bytes a second. While it
	// does not grow, the pause lengthens up to restingPause even if it is nearly full.
	fastestGrowth = 256 << 20
	shortestPause = 50 * time.Millisecond
	restingPause  = time.Second
)

// alarm asks for a collection when a pool nears its limit, so that there is a fresh snapshot of
// a process that is killed. Its methods are safe for concurrent use.
type alarm struct {
	ring   func()
	groups chan []cgroup.Group
	// left is how many more times it may ring in this interval.
	left    atomic.Int32
	stopped chan struct{}
}

// gauge is what the alarm remembers of a pool.
type gauge struct {
	used  int64
	step  int
	pause time.Duration
	due   time.Time
}

func startAlarm(ring func()) *alarm {
	a := &alarm{ring: ring, groups: make(chan []cgroup.Group, 1), stopped: make(chan struct{})}
	a.rearm()
	go a.run()
	return a
}

// watch replaces the pools to look at. It has one caller at a time.
func (a *alarm) watch(groups []cgroup.Group) {
	select {
	case <-a.groups:
	default:
	}
	a.groups <- groups
}

func (a *alarm) rearm() { a.left.Store(steps) }

func (a *alarm) close() {
	close(a.groups)
	<-a.stopped
}

func (a *alarm) run() {
	defer close(a.stopped)
	gauges := map[cgroup.Group]*gauge{}
	var due <-chan time.Time
	for {
		select {
		case groups, open := <-a.groups:
			if !open {
				return
			}
			maps.DeleteFunc(gauges, func(g cgroup.Group, _ *gauge) bool { return !slices.Contains(groups, g) })
			for _, g := range groups {
				if gauges[g] == nil {
					// A collection has just been made, however full it is.
					gauges[g] = &gauge{step: steps}
				}
			}
		case <-due:
		}
		due = a.look(gauges)
	}
}

// look reads the pools that are due, and returns when the next one is.
func (a *alarm) look(gauges map[cgroup.Group]*gauge) <-chan time.Time {
	if len(gauges) == 0 {
		return nil
	}
	host, hostErr := cgroup.ReadHost()
	now := time.Now()
	soonest := time.Hour
	for group, g := range gauges {
		if !now.Before(g.due) {
			g.due = now.Add(restingPause)
			if usage, err := group.Read(host); err == nil && hostErr == nil && usage.Limit > 0 && g.observe(usage, now) && a.left.Add(-1) >= 0 {
				a.ring()
			}
		}
		soonest = min(soonest, g.due.Sub(now))
	}
	return time.After(soonest)
}

// observe takes in a reading, and reports whether the pool has come a step nearer to its limit.
func (g *gauge) observe(u cgroup.Usage, now time.Time) (nearer bool) {
	left, step := float64(u.Limit-u.Used), 0
	for room := firstStep * float64(u.Limit); step < steps && left < room; room /= 2 {
		step++
	}
	nearer = step > g.step
	// A pool that hovers about one step does not ring each time.
	if nearer || step < g.step-1 || g.pause == 0 {
		g.step = step
	}
	pause := max(shortestPause, time.Duration(left/fastestGrowth/2*float64(time.Second)))
	if u.Used <= g.used {
		pause = max(pause, min(restingPause, g.pause*5/4))
	}
	g.used, g.pause, g.due = u.Used, pause, now.Add(pause)
	return nearer
}
