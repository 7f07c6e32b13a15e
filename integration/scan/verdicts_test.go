package scan_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

var (
	keptSessions = profile.Evidence{State: profile.Held, Type: "Session", Holder: "Registry::instance()::registry.sessions"}
	lostInvoices = profile.Evidence{State: profile.Lost, Type: "billing::Invoice"}
)

// leaksOf returns the stacks of the leaks, by their evidence.
func leaksOf(f rig.Figures) map[profile.Evidence][]string {
	stacks := map[profile.Evidence][]string{}
	for _, s := range f.Samples("leak_space") {
		stacks[s.Evidence] = append(stacks[s.Evidence], rig.Functions(s)...)
	}
	return stacks
}

func awaitEvidence(r *rig.Recorder, wanted ...profile.Evidence) rig.Figures {
	return r.Until(300*time.Millisecond, func(f rig.Figures) bool {
		for _, e := range wanted {
			if leaksOf(f)[e] == nil {
				return false
			}
		}
		return true
	})
}

func sampling(c *rig.Settings) {
	c.Heap.Enabled, c.Heap.SampleBytes, c.Heap.MaxOverheadPercent = true, 4096, config.Unlimited
}

//test:timed
func TestVerdictsGetTheirEvidenceAndHolder(t *testing.T) {
	program := workload.Start(t, "holders-glibc", "grow", 0)
	r := rig.Start(t, sampling, rig.Scanning, rig.PIDs(program))
	program.Resume()
	f := awaitEvidence(r, keptSessions, lostInvoices)
	assert.Contains(t, leaksOf(f)[keptSessions], "open_session")
	assert.Contains(t, leaksOf(f)[lostInvoices], "forget_invoice")

	lost, _ := f.Metric(profile.HeapLost)
	assert.Positive(t, lost)
	assert.InEpsilon(t, lost, f.Under("lost_space"), 1e-3)
	assert.Greater(t, f.Under("lost_space", "forget_invoice"), int(lost/2))
	assert.Positive(t, f.Under("held_space", "Session", "Registry::instance()::registry"))
}

// That is so without uprobes, and for a busy process on a kernel that has no windows.
//
//test:timed
func TestALeakThatNoProbeSeesStillGetsItsRegionTypeAndHolder(t *testing.T) {
	for name, heap := range map[string]rig.Option{"no uprobes": func(*rig.Settings) {}, "busy": rig.Budgeted} {
		t.Run(name, func(t *testing.T) {
			program := workload.Start(t, "holders-glibc", "grow", 5000)
			r := rig.Start(t, heap, rig.Scanning, rig.PIDs(program))
			program.Resume()
			f := awaitEvidence(r, keptSessions, lostInvoices)
			assert.Greater(t, f.Regions(profile.MemoryChange)[profile.RegionMalloc], float64(1<<20))
		})
	}
}

//test:timed
func TestSampledBlocksOfAnotherAllocatorAreStillCalledLost(t *testing.T) {
	program := workload.Start(t, "lost-tcmalloc", "states")
	requests, done := make(chan profile.ScanRequest), make(chan error, 1)
	r := rig.Start(t, rig.ExactHeap, rig.Scanning, rig.PIDs(program), func(c *rig.Settings) { c.ScanRequests = requests })
	program.Step()
	requests <- profile.ScanRequest{PID: program.PID, Done: done}
	assert.NoError(t, <-done)
	f := r.Take()
	// tcmalloc's own records are scanned like any mapping, and keep some blocks alive.
	assert.InDelta(t, 100, f.Under("lost_objects", "lose_directly"), 30)
	assert.Zero(t, f.Under("lost_objects", "keep"))
}

// The program goes on losing blocks while it is scanned.
//
//test:timed
func TestBlocksThatAreLostDuringAScanAreNotTakenForOlderThanTheProbes(t *testing.T) {
	program := workload.Start(t, "holders-glibc", "grow", 0)
	requests, done := make(chan profile.ScanRequest), make(chan error, 1)
	r := rig.Start(t, rig.ExactHeap, rig.Scanning, rig.PIDs(program), func(c *rig.Settings) { c.ScanRequests = requests })
	program.Resume()
	r.Until(50*time.Millisecond, func(f rig.Figures) bool { return f.Under("inuse_objects", "forget_invoice") > 0 })
	for range 5 {
		requests <- profile.ScanRequest{PID: program.PID, Done: done}
		require.NoError(t, <-done)
		f := r.Take()
		assert.Equal(t, f.Under("lost_objects"), f.Under("lost_objects", "forget_invoice"))
	}
}

//test:timed
func TestOnlyAScanThatWasAskedForTellsWhatIsLostAtTheExit(t *testing.T) {
	for name, isAskedFor := range map[string]bool{"asked for": true, "earlier": false} {
		t.Run(name, func(t *testing.T) {
			program := workload.Start(t, "holders-glibc", "grow", 0)
			requests, done := make(chan profile.ScanRequest), make(chan error, 1)
			r := rig.Start(t, rig.Scanning, rig.PIDs(program), func(c *rig.Settings) { c.ScanRequests = requests })
			program.Resume()
			r.Until(300*time.Millisecond, func(f rig.Figures) bool { return f.Under("lost_space") > 0 })
			if isAskedFor {
				requests <- profile.ScanRequest{PID: program.PID, Done: done}
				require.NoError(t, <-done)
			}
			program.Exit()
			f := r.Until(50*time.Millisecond, func(f rig.Figures) bool { return f.Metrics().End() == profile.EndExit })
			_, isKnown := f.Metric(profile.HeapLost)
			assert.Equal(t, isAskedFor, isKnown)
			assert.Positive(t, f.Under("lost_space"))
		})
	}
}
