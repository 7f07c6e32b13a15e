package page

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// chart is a process's memory over time, as stacked areas in a square of 100 by 100.
type chart struct {
	Areas []area
	// Top is the size at its upper edge, and Span the time from left to right.
	Top, Span string
}

type area struct {
	Region       profile.Region
	Points, Last string
}

// newChart returns nil if there is nothing to draw.
func newChart(readings []report.Reading) *chart {
	if len(readings) < 2 {
		return nil
	}
	first, last := readings[0], readings[len(readings)-1]
	span, top := last.Time.Sub(first.Time), int64(1)
	for _, r := range readings {
		var sum int64
		for _, bytes := range r.Bytes {
			sum += bytes
		}
		top = max(top, sum)
	}
	c := &chart{Top: advice.Bytes(float64(top)), Span: span.Round(time.Second).String()}
	below := make([]int64, len(readings))
	point := func(i int) string {
		return fmt.Sprintf("%.2f,%.2f", 100*readings[i].Time.Sub(first.Time).Seconds()/span.Seconds(), 100-100*float64(below[i])/float64(top))
	}
	// What has changed least lies at the bottom, so that each slope is a region's own.
	change := func(r profile.Region) int64 { return max(last.Bytes[r]-first.Bytes[r], first.Bytes[r]-last.Bytes[r]) }
	regions := profile.Regions()
	slices.SortStableFunc(regions, func(a, b profile.Region) int { return int(change(a) - change(b)) })
	for _, region := range regions {
		if !slices.ContainsFunc(readings, func(r report.Reading) bool { return r.Bytes[region] > top/200 }) {
			continue
		}
		var lower, upper []string
		for i, r := range readings {
			lower = append(lower, point(i))
			below[i] += r.Bytes[region]
			upper = append(upper, point(i))
		}
		slices.Reverse(lower)
		c.Areas = slices.Insert(c.Areas, 0, area{region, strings.Join(append(upper, lower...), " "), advice.Bytes(float64(last.Bytes[region]))})
	}
	return c
}
