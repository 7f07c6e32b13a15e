package growth

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

const noise = 1000

// trendAfter takes a reading each second.
func trendAfter(readings int, at func(second int64) int64) Trend {
	var s Series
	for second := range int64(readings) {
		s.Add(kernel.Time(second)*kernel.Time(time.Second), at(second))
	}
	return s.Trend(noise)
}

func TestWhatKeepsRisingHasItsRate(t *testing.T) {
	for name, c := range map[string]struct {
		readings int
		at       func(int64) int64
		rate     float64
	}{
		"steady":                      {4, func(s int64) int64 { return 5000 * s }, 5000},
		"beneath a collector's swing": {40, func(s int64) int64 { return 500*s + s%3*100000 }, 500},
		"after a step at its start":   {8, func(s int64) int64 { return min(s, 1)*1e7 + 700*s }, 700},
		"in bursts":                   {40, func(s int64) int64 { return s / 4 * 4000 }, 1000},
		"after a long rest":           {106, func(s int64) int64 { return 2000 * max(0, s-100) }, 2000},
		"too slow for one window":     {200, func(s int64) int64 { return 20 * s }, 20},
	} {
		trend := trendAfter(c.readings, c.at)
		assert.True(t, trend.Growing, name)
		assert.InEpsilon(t, c.rate, trend.Rate, 0.3, name)
	}
}

func TestWhatDoesNotKeepRisingIsNotGrowing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, at := range map[string]func(int64) int64{
		"flat":          func(int64) int64 { return 1e6 },
		"one step":      func(s int64) int64 { return min(s, 1)*1e8 + s },
		"a swing":       func(s int64) int64 { return s % 2 * 1e6 },
		"within noise":  func(int64) int64 { return random.Int64N(noise) },
		"falling":       func(s int64) int64 { return -5000 * s },
		"one late step": func(s int64) int64 { return min(s/20, 1) * 1e8 },
	} {
		for readings := range 300 {
			assert.False(t, trendAfter(readings, at).Growing, "%s after %d", name, readings)
		}
	}
}

func TestGrowthThatHasStoppedHasNoRate(t *testing.T) {
	assert.Equal(t, Trend{Known: true}, trendAfter(9, func(s int64) int64 { return min(s, 4) * 1e6 }))
}

func TestTooFewReadingsGiveNoRate(t *testing.T) {
	assert.False(t, trendAfter(leastReadings-1, func(s int64) int64 { return s * 1e6 }).Known)
}
