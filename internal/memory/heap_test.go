package memory

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const second = kernel.Time(time.Second)

var byGrowth = config.Leak{Enabled: true, MinAge: config.Duration(time.Second), RequireGrowth: true}

func openHeap(rule config.Leak) *Heap {
	return NewHeaps(Options{Leak: rule, StackLimit: stack.NewLimit(1 << 20)}).Open(nil, Spec{Kind: profile.HeapUser})
}

func endInterval(h *Heap, now kernel.Time) *probe.Figures {
	figures := &probe.Figures{}
	last := h.EndInterval(now)
	h.report(figures, last)
	return figures
}

// keep allocates a block that stays, at an address of its own.
func keep(h *Heap, name string, size uint64, at kernel.Time) {
	id, site := BlockID{Address: uint64(h.Len()), Born: at}, h.Site([]byte(name), stack.Thread{})
	h.Allocate(id, size, site, Weigh(size, 1))
	h.Track(id, site, Weigh(size, 1))
}

func TestASnapshotChangesNothing(t *testing.T) {
	watched, left := openHeap(byGrowth), openHeap(byGrowth)
	for now := second; now <= 10*second; now += second {
		for range 20 {
			keep(left, "leak", 100, now)
			keep(watched, "leak", 100, now)
			site := watched.Snapshot(now).Sites[0]
			require.InDelta(t, 100*watched.Len(), site.InUse.Bytes, 0)
		}
		want := left.EndInterval(now)
		got := watched.EndInterval(now)
		require.Equal(t, want, got)
	}
	assert.InDelta(t, 9*20*100, watched.Snapshot(10 * second).Sites[0].Leaked.Bytes, 0)
}

func TestCountsGetTheVerdictThatBlocksWould(t *testing.T) {
	h := openHeap(byGrowth)
	growing, steady := h.Site([]byte("growing"), stack.Thread{}), h.Site([]byte("steady"), stack.Thread{})
	var leaked map[string]int64
	for n := range kernel.Time(10) {
		h.SetCount(growing, Count{InUse: Weigh(1000, 1).Times(float64(n))}, n*second)
		h.SetCount(steady, Count{InUse: Weigh(5000, 1)}, n*second)
		leaked = values(endInterval(h, n*second), "leak_space")
	}
	assert.Equal(t, map[string]int64{"growing": 8000}, leaked)
}

func TestAProcessHasAHeapForEachNameAndOneGaugeForEachKind(t *testing.T) {
	limit, p := stack.NewLimit(1<<20), &process.Process{}
	heaps := NewHeaps(Options{StackLimit: limit})
	open := func(name string, kind profile.HeapKind, size uint64) *Heap {
		h := heaps.Open(p, Spec{Name: name, Kind: kind})
		h.Status = Status{Source: name, NoAllocated: true}
		keep(h, name, size, 1)
		return h
	}
	first, _, _ := open("malloc", profile.HeapUser, 1), open("go", profile.HeapUser, 20), open("cuda", profile.HeapCUDA, 300)
	open("silent", profile.HeapUser, 4000).Status.Silent = true
	heaps.Discard(open("discarded", profile.HeapUser, 50000))
	assert.Same(t, first, heaps.Open(p, Spec{Name: "malloc"}))
	assert.Len(t, heaps.Of(p), 4)

	p.Ended = 2
	health := profile.NewHealth()
	r := probe.Report{Processes: map[*process.Process]*probe.Figures{}, Health: &health}
	heaps.Collect(&r)
	assert.Equal(t, profile.Metrics{
		{Name: profile.HeapInUse, HeapKind: profile.HeapUser, Int: 21}, {Name: profile.HeapInUse, HeapKind: profile.HeapCUDA, Int: 300},
	}, r.Processes[p].Metrics)
	assert.Equal(t, map[string]int64{"malloc": 1, "go": 20}, values(r.Processes[p], "inuse_space"))
	assert.Empty(t, heaps.Of(p), "the process has ended")
	assert.Zero(t, limit.Used())
}
