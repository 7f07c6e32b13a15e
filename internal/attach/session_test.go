package attach

import (
	"errors"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/attach/budget"
	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

func TestAWindowEndsWhenTrapsAndChildrenTogetherReachItsCost(t *testing.T) {
	// An ended meter reads no clock. Another session has had 100 ms charged to it.
	m := &meter{shared: &bpf.AttachMeter{SpentNs: uint64(110 * ms)}, ended: true}
	s := &Session{engine: &Engine{}, meter: m, joinedAt: budget.Usage{Traps: 100 * ms}}
	w, err := s.OpenWindow(5*ms, nil)
	require.NoError(t, err)
	require.EqualValues(t, 115*ms, m.shared.AllowanceNs)

	m.shared.SpentNs, m.inherited = uint64(111*ms), 2*ms
	s.engine.locked(s.enforce)
	require.False(t, w.tooCostly)
	require.EqualValues(t, 113*ms, m.shared.AllowanceNs)

	m.shared.SpentNs = m.shared.AllowanceNs
	s.engine.locked(s.enforce)
	require.True(t, w.Close())
}

func TestCookiesNameTheProcessAndLeaveTheSharedPlanAlone(t *testing.T) {
	f := &file{plan: Plan{Stages: []Stage{{Sites: []uprobe.Site{{Offset: 64, Cookie: 9}}}}}}
	s := &Session{process: &process.Process{ID: bpf.SharedProcessId{StartTime: 1<<32 | 0x50, ExecCount: 2}}}
	stages, err := s.stagesOf(f)
	require.NoError(t, err)
	require.Equal(t, []uprobe.Site{{Offset: 64, Cookie: 0x52<<32 | 9}}, stages[0].Sites)
	require.EqualValues(t, 9, f.plan.Stages[0].Sites[0].Cookie)
}

func TestProbesThatAreComingOffAreNotReportedAsPlaced(t *testing.T) {
	s, f := &Session{interruption: Suspended}, &file{state: planned}
	require.False(t, s.recordOutcome(f, nil))
	require.Equal(t, planned, f.state, "it is attached again later")
	require.True(t, s.recordOutcome(f, errors.New("refused")))
	require.Equal(t, skipped, f.state)
}

func TestTheRequestsOfAProcessAreDistinctAndBounded(t *testing.T) {
	s := &Session{}
	for i := range 4 * maxRequests {
		require.True(t, s.recordOutcome(&file{plan: Plan{Request: strconv.Itoa(i / 2)}}, nil))
	}
	require.Len(t, s.requests, maxRequests)
	require.Equal(t, []string{"0", "1", "2"}, s.requests[:3])
}
