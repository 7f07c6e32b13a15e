package stack

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
)

// fill takes room for stacks of 1000 bytes each, and returns how many fit.
func fill(s *Share) (stacks int) {
	for s.Take(1000 - entryBytes) {
		stacks++
	}
	return stacks
}

func TestEachTableLeavesAQuarterOfTheRoomForOthers(t *testing.T) {
	limit := NewLimit(64_000)
	require.Equal(t, 48, fill(&Share{Limit: limit}))
	require.Equal(t, 12, fill(&Share{Limit: limit}))
	require.Equal(t, 3, fill(&Share{Limit: limit}))
	require.EqualValues(t, 63_000, limit.Used())
	require.EqualValues(t, 3, limit.Refused())
}

func TestATableGivesBackOnlyItsOwnRoom(t *testing.T) {
	limit := NewLimit(64_000)
	first, second := &Share{Limit: limit}, &Share{Limit: limit}
	fill(first)
	first.Release(1000 - entryBytes)
	require.Equal(t, 1, fill(first))
	fill(second)
	first.ReleaseAll()
	first.ReleaseAll()
	require.EqualValues(t, 12_000, limit.Used())
}

func TestATallyAddsUpByStackAndThreadUntilItIsFlushed(t *testing.T) {
	limit := NewLimit(1 << 20)
	tally := NewTally(limit)
	a, b, worker := Of(Call{1, 10}), Of(Call{1, 20}), Thread{ID: 2}
	// The resolver uses one buffer for every stack.
	buffer := []byte(a)
	tally.Add(buffer, Thread{}, 1)
	tally.Add(buffer, worker, 2)
	tally.Add(buffer, Thread{}, 4)
	copy(buffer, b)
	tally.Add(buffer, Thread{}, 8)
	require.EqualValues(t, 3*(entryBytes+len(a)), limit.Used())

	require.Equal(t, map[Place]float64{{a, Thread{}}: 5, {a, worker}: 2, {b, Thread{}}: 8}, maps.Collect(tally.Flush()))
	require.Zero(t, limit.Used())
	require.Empty(t, maps.Collect(tally.Flush()))
}

func TestAFullTallyMergesNewStacksAndLosesNoValue(t *testing.T) {
	first := Of(Call{1, 0})
	tally := NewTally(NewLimit(2 * int64(entryBytes+len(first))))
	for i := range uint32(5) {
		tally.Add([]byte(Of(Call{1, uint64(i)})), Thread{ID: i}, 1)
	}
	tally.Add([]byte(first), Thread{}, 1)
	require.Equal(t, map[Place]float64{{Stack: first}: 2, {Stack: Overflow}: 4}, maps.Collect(tally.Flush()))
}
