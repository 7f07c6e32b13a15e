package report

import (
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// maxReadings is enough for a chart.
const maxReadings = 256

// Reading is a process's resident memory at one time.
type Reading struct {
	Time  time.Time
	Bytes map[profile.Region]int64
}

// history keeps the last reading in each step of time. Steps get longer as the recording does. Readings may come in any order.
type history struct {
	// A step is 2^shift nanoseconds.
	shift    int
	readings map[int64]*Reading
}

func (h *history) add(at time.Time, region profile.Region, bytes int64) {
	if !slices.Contains(profile.Regions(), region) {
		return
	}
	if r := h.place(&Reading{at, map[profile.Region]int64{}}); r.Time.Equal(at) {
		r.Bytes[region] = bytes
	}
	for len(h.readings) > maxReadings {
		readings := h.readings
		h.shift, h.readings = h.shift+1, nil
		for _, r := range readings {
			h.place(r)
		}
	}
}

// place returns the reading that stands for r's step from now on.
func (h *history) place(r *Reading) *Reading {
	if h.readings == nil {
		h.readings = map[int64]*Reading{}
	}
	step := r.Time.UnixNano() >> h.shift
	if other := h.readings[step]; other == nil || other.Time.Before(r.Time) {
		h.readings[step] = r
	}
	return h.readings[step]
}

func (h *history) inOrder() (readings []Reading) {
	for _, step := range slices.Sorted(maps.Keys(h.readings)) {
		readings = append(readings, *h.readings[step])
	}
	return readings
}
