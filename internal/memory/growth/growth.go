// Package growth tells a figure that keeps rising from one that rose once, or swings.
package growth

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

const (
	// window is how many readings are kept, at each of two time scales.
	window = 16
	// shortWindow is looked at too, so that growth which has just begun shows soon.
	shortWindow = 6
	// leastReadings give a rate.
	leastReadings = 4
)

// Series is the recent readings of one figure. Its zero value has none.
type Series struct {
	// slow has the lowest reading of each window, for growth that one window cannot show.
	recent, slow []reading
	count        int
}

type reading struct {
	at    kernel.Time
	value int64
}

func byValue(a, b reading) int { return cmp.Compare(a.value, b.value) }

// Add takes in a reading that is later than all before it.
func (s *Series) Add(at kernel.Time, value int64) {
	s.recent = push(s.recent, reading{at, value})
	s.count++
	if s.count%window == 0 {
		s.slow = push(s.slow, slices.MinFunc(s.recent, byValue))
	}
}

func push(readings []reading, r reading) []reading {
	if len(readings) == window {
		readings = slices.Delete(readings, 0, 1)
	}
	return append(readings, r)
}

// Clone returns a copy that shares nothing.
func (s *Series) Clone() *Series {
	return &Series{slices.Clone(s.recent), slices.Clone(s.slow), s.count}
}

// savedSeries has a time and a value for each reading.
type savedSeries struct {
	Recent, Slow [][2]int64
	Count        int
}

// MarshalJSON implements json.Marshaler.
func (s *Series) MarshalJSON() ([]byte, error) {
	pairs := func(readings []reading) (pairs [][2]int64) {
		for _, r := range readings {
			pairs = append(pairs, [2]int64{int64(r.at), r.value})
		}
		return pairs
	}
	return json.Marshal(savedSeries{pairs(s.recent), pairs(s.slow), s.count})
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Series) UnmarshalJSON(text []byte) error {
	var saved savedSeries
	err := json.Unmarshal(text, &saved)
	readings := func(pairs [][2]int64) (readings []reading) {
		for i, pair := range pairs {
			if i >= window || pair[0] <= 0 || i > 0 && pair[0] <= pairs[i-1][0] {
				err = errors.New("its readings make no sense")
			}
			readings = append(readings, reading{kernel.Time(pair[0]), pair[1]})
		}
		return readings
	}
	*s = Series{readings(saved.Recent), readings(saved.Slow), saved.Count}
	return err
}

// Trend is how a figure is changing.
type Trend struct {
	// Known is false while there are too few readings.
	Known bool
	// Rate is per second. It is 0 unless the figure has kept rising or kept falling.
	Rate float64
	// Growing is set if it has kept rising, by more than the noise.
	Growing bool
}

// Trend returns that of the shortest time scale at which the figure grows, or else the recent
// one. noise is by how much a reading may be off.
func (s *Series) Trend(noise int64) Trend {
	recent := trendOf(s.recent, noise)
	if recent.Growing {
		return recent
	}
	for _, readings := range [][]reading{s.recent[max(0, len(s.recent)-shortWindow):], s.slow} {
		if t := trendOf(readings, noise); t.Growing {
			return t
		}
	}
	return recent
}

// trendOf goes by the lowest reading in each third. Those are what a garbage collector or a
// burst of requests leaves behind.
func trendOf(readings []reading, noise int64) Trend {
	if len(readings) < leastReadings {
		return Trend{}
	}
	third := len(readings) / 3
	lastThird := readings[len(readings)-third:]
	first, last := slices.MinFunc(readings[:third], byValue), slices.MinFunc(lastThird, byValue)
	middle := slices.MinFunc(readings[third:len(readings)-third], byValue)
	earlier, later, overall := slope(first, middle), slope(middle, last), slope(first, last)

	t := Trend{Known: true}
	switch {
	case earlier < 0 && later < 0:
		t.Rate = -sustained(-earlier, -later, -overall)
	case earlier > 0 && later > 0:
		t.Rate = sustained(earlier, later, overall)
		end := readings[len(readings)-third-1:]
		if hasStopped := float64(swing(end)) < t.Rate*end[third].at.Sub(end[0].at).Seconds()/10; hasStopped {
			t.Rate = 0
		}
		t.Growing = t.Rate*last.at.Sub(first.at).Seconds() > float64(noise)
	}
	return t
}

// sustained keeps one large step, as at a program's start, out of the rate.
func sustained(earlier, later, overall float64) float64 {
	if lower := min(earlier, later); max(earlier, later) > 2*lower {
		return lower
	}
	return overall
}

func slope(from, to reading) float64 {
	return float64(to.value-from.value) / to.at.Sub(from.at).Seconds()
}

func swing(readings []reading) int64 {
	return slices.MaxFunc(readings, byValue).value - slices.MinFunc(readings, byValue).value
}

// IsSteady reports whether the latest two thirds of the recent readings are within the noise of each other.
func (s *Series) IsSteady(noise int64) bool {
	return len(s.recent) >= leastReadings && swing(s.recent[len(s.recent)/3:]) <= noise
}
