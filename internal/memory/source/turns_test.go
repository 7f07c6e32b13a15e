package source

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

func growing(program string, region profile.Region, secondsLeft float64) growth {
	return growth{program: program, canBeProbed: true, metrics: profile.Metrics{
		{Name: profile.MemoryChange, Part: string(region), Int: 8 << 20}, {Name: profile.MemoryGrowth, Float: 1 << 20}, {Name: profile.MemoryTimeToLimit, Float: secondsLeft},
	}}
}

func TestOnlyGrowthThatProbesCanExplainGetsATurn(t *testing.T) {
	java, pureGo := growing("java", profile.RegionManaged, 9), growing("go", profile.RegionMapped, 9)
	java.isJava, pureGo.canBeProbed = true, false
	assert.ElementsMatch(t, []string{"c", "java"}, newTurns[string](4).next(map[string]growth{
		"c": growing("c", profile.RegionMalloc, 9), "java": java, "go": pureGo, "node": growing("node", profile.RegionManaged, 9),
		"threads": growing("threads", profile.RegionStacks, 9), "flat": {program: "flat", canBeProbed: true},
	}))
}

func TestTheMostUrgentComeFirstAndTheOthersAfterATurn(t *testing.T) {
	ts, interval := newTurns[int](4), map[int]growth{}
	for p := range maxTurns + 2 {
		interval[p] = growing(fmt.Sprint(p), profile.RegionMalloc, float64(100-p))
	}
	assert.ElementsMatch(t, []int{2, 3, 4, 5, 6, 7, 8, 9}, ts.next(interval))
	for range ts.length - 1 {
		assert.Empty(t, ts.next(interval))
	}
	assert.Len(t, ts.next(interval), 4)
	assert.True(t, ts.has(0) && ts.has(1))
}

func TestWorkersOfOneProgramTakeTurns(t *testing.T) {
	ts, interval := newTurns[int](4), map[int]growth{}
	for p := range 3 {
		interval[p] = growing("web", profile.RegionMalloc, float64(100+p))
	}
	for i := range 4 * ts.length {
		ts.next(interval)
		for p := range 3 {
			assert.Equal(t, p == i/ts.length%3, ts.has(p))
		}
	}
}

func TestATurnEndsWhenGrowthStopsOrTheProcessEnds(t *testing.T) {
	ts := newTurns[int](4)
	ts.next(map[int]growth{1: growing("a", profile.RegionMalloc, 9), 2: growing("b", profile.RegionMalloc, 9)})
	for range calmIntervals - 1 {
		assert.Empty(t, ts.next(map[int]growth{1: {program: "a"}}))
	}
	assert.Equal(t, []int{1}, ts.next(map[int]growth{1: {program: "a"}}))
	assert.False(t, ts.has(1) || ts.has(2))
}
