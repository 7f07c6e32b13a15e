package findings

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var start = time.Unix(1e9, 0)

// interval is a process of so many bytes, with a leak in a function unless that is 0.
type interval struct {
	resident, leaked int64
	grows, hasProbes bool
	state            profile.HeapView
	source           string
}

func (in interval) figures() *profile.Process {
	p := &profile.Process{Metrics: profile.Metrics{{Name: profile.MemoryResident, Int: in.resident}}}
	if in.grows {
		p.Metrics = append(p.Metrics, profile.Metric{Name: profile.MemoryGrowth, Float: 1 << 20})
	}
	if in.hasProbes {
		p.Metrics = append(p.Metrics, profile.Metric{Name: profile.HeapOverhead, HeapSource: "uprobe"})
	}
	if in.leaked > 0 {
		s := profile.Sample{Value: in.leaked, Stack: []*profile.Frame{{Lines: []profile.Line{{Function: "lose"}}}}, Evidence: profile.Evidence{State: in.state}}
		p.Profiles = []profile.Profile{{Type: profile.HeapUser.Space(profile.Leaked), HeapSource: in.source, Samples: []profile.Sample{s}}}
	}
	return p
}

func sum(p *profile.Process, t profile.Type) (bytes int64) {
	for _, typed := range p.Profiles {
		for _, s := range typed.Samples {
			if typed.Type == t {
				bytes += s.Value
			}
		}
	}
	return bytes
}

// follow returns what is reported as leaked and as grown in each interval, which are a minute apart, and how often there is news.
func follow(probesComeOff bool, intervals ...interval) (leaked, grown []int64, news int) {
	p := Restore(nil)
	for i, in := range intervals {
		figures := in.figures()
		news += len(p.Update(figures, start.Add(time.Duration(i)*time.Minute), probesComeOff))
		leaked, grown = append(leaked, sum(figures, profile.HeapUser.Space(profile.Leaked))), append(grown, sum(figures, profile.LeakGrowth()))
	}
	return leaked, grown, news
}

func leaking(bytes int64) interval {
	return interval{resident: 1000, leaked: bytes, grows: true, hasProbes: true, source: "uprobe"}
}

func TestGrowthAddsUpThoughAnEstimateSwings(t *testing.T) {
	_, grown, news := follow(false, leaking(100), leaking(130), leaking(120), leaking(160), leaking(10), leaking(30))
	assert.Equal(t, []int64{0, 30, 0, 30, 0, 20}, grown)
	assert.Equal(t, 1, news)
}

func TestWhenAFindingStays(t *testing.T) {
	ofJava := leaking(100)
	ofJava.source = profile.SourceJVM
	for name, c := range map[string]struct {
		first, then   interval
		probesComeOff bool
		stays         bool
	}{
		"its growth stops":                 {leaking(100), interval{resident: 1000, hasProbes: true}, true, true},
		"another has its turn":             {leaking(100), interval{resident: 1100, grows: true}, true, true},
		"probes that stay on withdraw it":  {leaking(100), interval{resident: 1000, grows: true, hasProbes: true}, true, false},
		"its memory is given back":         {leaking(100), interval{resident: 900}, true, false},
		"a collection shows it as garbage": {ofJava, interval{resident: 1000}, true, false},
		"heap.attach is included":          {leaking(100), interval{resident: 1000}, false, false},
	} {
		leaked, _, _ := follow(c.probesComeOff, c.first, c.then)
		assert.Equal(t, c.stays, leaked[1] == 100, name)
	}
}

func TestOnlyLostBlocksStayForOverAnHour(t *testing.T) {
	for state, wanted := range map[profile.HeapView]int64{profile.Lost: 100, profile.Held: 0} {
		intervals := []interval{leaking(100)}
		intervals[0].state = state
		for range 61 {
			intervals = append(intervals, interval{resident: 1000})
		}
		leaked, _, _ := follow(true, intervals...)
		assert.Equal(t, []int64{100, wanted}, leaked[60:])
	}
}

func TestANewTurnAddsToAFindingAndCountsNothingTwice(t *testing.T) {
	resting := interval{resident: 1000, grows: true}
	leaked, grown, news := follow(true, leaking(100), resting, leaking(20), leaking(50), resting, leaking(400))
	assert.Equal(t, []int64{100, 100, 100, 130, 130, 400}, leaked)
	assert.Equal(t, []int64{0, 0, 0, 30, 0, 0}, grown)
	assert.Equal(t, 1, news)
}
