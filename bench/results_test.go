package bench

import (
	"flag"
	"math"
	"slices"
	"testing"
	"time"
)

var (
	resolution = flag.Float64("resolution", 0.01, "how narrow the interval of a ratio has to be")
	budget     = flag.Duration("budget", 10*time.Minute, "how long to repeat a comparison whose interval is wider")
)

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// interval holds the true median with a chance of 95% or more, whatever the
// distribution. With fewer than six values, it is their range and holds less.
func interval(values []float64) (low, high float64) {
	sorted, n := slices.Sorted(slices.Values(values)), float64(len(values))
	// The number of values below the median is binomial.
	rank, chance := 0, math.Pow(2, -n)
	for tail := chance; ; rank++ {
		chance *= (n - float64(rank)) / float64(rank+1)
		if tail += chance; tail > 0.025 {
			return sorted[rank], sorted[len(sorted)-1-rank]
		}
	}
}

// results gathers runs by name.
type results map[string][]float64

func (r results) add(name string, value float64) { r[name] = append(r[name], value) }

// report gives the medians as metrics, and logs their intervals.
func (r results) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for name, values := range r {
		b.ReportMetric(median(values), name)
		if low, high := interval(values); len(values) > 1 {
			b.Logf("%s: %.4f to %.4f, from %d runs", name, low, high, len(values))
		}
	}
}

// resolve repeats a measurement until the interval is narrower than the resolution,
// or the budget is spent. A ratio above 1.5 needs no such precision.
func resolve(b *testing.B, ratio func(round int) float64) {
	var runs []float64
	for began := time.Now(); time.Since(began) < *budget; {
		runs = append(runs, ratio(len(runs)))
		if low, high := interval(runs); len(runs) >= 6 && (high-low < *resolution*median(runs) || low > 1.5) {
			break
		}
	}
	results{"ratio": runs}.report(b)
}

func TestIntervalsHaveTheRanksOfTheSignTest(t *testing.T) {
	for n, rank := range map[int]float64{1: 1, 6: 1, 9: 2, 20: 6, 100: 40} {
		var values []float64
		for i := range n {
			values = append(values, float64(n-i))
		}
		if low, high := interval(values); low != rank || high != float64(n+1)-rank {
			t.Errorf("%d values give %v to %v", n, low, high)
		}
	}
}
