package attach

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

const (
	ms       = time.Millisecond
	childPID = 100
	forkedAt = kernel.Time(time.Second)
)

// parent is a process with breakpoints, in an engine that is given its notices by hand.
type parent struct {
	*meter
	engine *Engine
}

// newParent takes the cleaner that a kernel with uprobe_multi has, or nil. It is never used.
func newParent(cleaner *uprobe.Cleaner) parent {
	m := &meter{shared: &bpf.AttachMeter{Serial: 1}, hasBreakpoints: true}
	return parent{m, &Engine{programs: &programs{cleaner: cleaner, bySlot: []*meter{m}}, children: children{byPID: map[uint32]*child{}}}}
}

// tell reports whether the notice has the parent's budget looked at.
func (p parent) tell(n bpf.AttachNotice) bool {
	charged := map[*meter]bool{}
	n.Pid, n.Serial = childPID, 1
	p.engine.handle(&n, charged)
	return charged[p.meter]
}

func (p parent) fork() bool {
	return p.tell(bpf.AttachNotice{Kind: bpf.AttachNoticeKindNOTICE_INHERITED, Time: uint64(forkedAt)})
}

func (p parent) vfork() bool {
	return p.tell(bpf.AttachNotice{Kind: bpf.AttachNoticeKindNOTICE_INHERITED, Time: uint64(forkedAt), SharesMemory: 1})
}

func (p parent) childEnds(cpu time.Duration) bool {
	return p.tell(bpf.AttachNotice{Kind: bpf.AttachNoticeKindNOTICE_CHILD_ENDED, CpuNs: uint64(cpu)})
}

func TestAChildsCPUTimeIsChargedToItsParentOnce(t *testing.T) {
	p := newParent(&uprobe.Cleaner{})
	p.fork()
	p.engine.children.byPID[childPID].charge(3*ms, map[*meter]bool{})
	require.True(t, p.childEnds(5*ms))
	require.False(t, p.childEnds(9*ms))
	require.Equal(t, 5*ms, p.inherited)
}

func TestAChildIsChargedOnlyUntilItsBreakpointsAreRemoved(t *testing.T) {
	for cleaningBegan, want := range map[kernel.Time]time.Duration{forkedAt.Add(ms): 4 * ms, forkedAt.Add(-ms): 50 * ms} {
		p := newParent(&uprobe.Cleaner{})
		p.fork()
		p.markCleaned(cleaningBegan, forkedAt.Add(4*ms))
		p.childEnds(50 * ms)
		require.Equal(t, want, p.inherited)
	}
}

func TestAChildThatSharesMemoryIsChargedBeyondItsExecAndCannotBeCleaned(t *testing.T) {
	p := newParent(&uprobe.Cleaner{})
	p.vfork()
	p.markCleaned(forkedAt.Add(ms), forkedAt.Add(4*ms))
	p.childEnds(spawnCPU + 50*ms)
	require.Equal(t, 50*ms, p.inherited)
}

func TestAChildWithProbesOfItsOwnIsNotChargedToItsParent(t *testing.T) {
	p := newParent(&uprobe.Cleaner{})
	p.fork()
	p.engine.children.adopt(childPID)
	require.False(t, p.childEnds(50*ms))
	require.Zero(t, p.inherited)
}

func TestWhereTheKernelCleansAChildAFixedCostIsCharged(t *testing.T) {
	p := newParent(nil)
	require.False(t, p.vfork())
	require.True(t, p.fork())
	p.childEnds(50 * ms)
	require.Equal(t, selfCleaningCost, p.inherited)
}

func TestANoticeAboutASlotsEarlierOwnerIsIgnored(t *testing.T) {
	p, spent := newParent(nil), bpf.AttachNotice{Kind: bpf.AttachNoticeKindNOTICE_ALLOWANCE_USED}
	require.True(t, p.tell(spent))
	p.shared.Serial++
	require.False(t, p.tell(spent))
}
