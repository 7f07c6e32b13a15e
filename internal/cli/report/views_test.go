package report_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/testutil/recorded"
)

func between(t *testing.T, from, to string) (f report.Filter) {
	for moment, text := range map[*report.Moment]string{&f.From: from, &f.To: to} {
		if text != "" {
			require.NoError(t, moment.Set(text))
		}
	}
	return f
}

func readWith(t *testing.T, filter report.Filter, lines []string) *report.Recording {
	recording := report.NewRecording()
	recording.Filter = filter
	recorded.Read(t, strings.NewReader(strings.Join(lines, "")), recording)
	return recording
}

func TestFiltersChooseIntervalsAndTheLastSnapshotAmongThem(t *testing.T) {
	lines := slices.Concat(
		interval(t, 1, 10, sample(1, "f")), interval(t, 1, 11, sample(20, "f")),
		interval(t, 2, 10, sample(300, "f")), interval(t, 3, 10),
	)
	for name, c := range map[string]struct {
		filter           report.Filter
		allocated, inUse int64
	}{
		"pid":           {report.Filter{PIDs: []int{10}}, 301, 0},
		"service":       {report.Filter{Services: []string{"bank", "shop"}}, 321, 20},
		"other service": {report.Filter{Services: []string{"sho"}}, 0, 0},
		"to":            {between(t, "", "2s"), 321, 320},
		"from":          {between(t, "1s", ""), 300, 0},
		"dates":         {between(t, "1970-01-01T01:00:02+01:00", time.Unix(3, 0).Format(time.DateTime)), 300, 300},
	} {
		recording := readWith(t, c.filter, lines)
		assert.Equal(t, []int64{c.allocated, c.inUse}, []int64{total(t, recording, "alloc_space"), total(t, recording, "inuse_space")}, name)
	}
}

func TestADifferenceMatchesStacksAcrossPidsLinesAndFrequencies(t *testing.T) {
	after := readWith(t, report.Filter{}, interval(t, 1, 10, sample(5, "same:1", "main:9"), sample(30, "more:2", "main:9")))
	before := readWith(t, report.Filter{}, interval(t, 1, 11, sample(5, "same:3", "main:8"), sample(10, "more:4", "main:8"), sample(70, "gone", "main:8")))
	difference, err := report.Subtract(profileOf(t, after, "alloc_space"), profileOf(t, before, "alloc_space"), nil)
	require.NoError(t, err)
	assert.Equal(t, `alloc_space: -50 B, compared with the base
           -70 B  shop
                    gone  shop.c
                    main  shop.c:8
           +20 B  shop
                    more  shop.c:2
                    main  shop.c:9
`, string(report.Top(difference, report.ByDefault, 0)))

	slower := profileOf(t, before, "samples")
	slower.Period *= 2
	difference, err = report.Subtract(profileOf(t, after, "samples"), slower, nil)
	require.NoError(t, err)
	assert.Equal(t, "shop;main;gone -140\nshop;main;more 10\nshop;main;same -5\n", string(report.Folded(difference)))
}

func TestCPUStacksGoByFunction(t *testing.T) {
	recording := readWith(t, report.Filter{}, interval(t, 1, 10, sample(1, "f:1", "main:9"), sample(3, "f:2", "main:9")))
	assert.Equal(t, `samples: 4 (40ms of CPU time)
        4 100.0%  shop
                    f  shop.c:2
                    main  shop.c:9
`, string(report.Top(profileOf(t, recording, "samples"), report.ByStack, 0)))
}

func TestCallsAreThoseWithinTheFiltersTimes(t *testing.T) {
	lines := callIntervals(t)
	assert.Equal(t, `calls: ext4
    count   errors    bytes     time  function
        3                             a"\n
calls: syscalls
    count   errors    bytes     time  function
       14                      300ms  read
`, string(report.TopCalls(readWith(t, report.Filter{}, lines), nil, 0)))
	assert.Regexp(t, ` 4 +200ms  read\n`, string(report.TopCalls(readWith(t, between(t, "1s", ""), lines), nil, 0)))
	assert.Regexp(t, ` 10 +100ms  read\n`, string(report.TopCalls(readWith(t, between(t, "", "1s"), lines), nil, 0)))

	trace := report.NewTrace()
	trace.Filter = between(t, "1s", "")
	recorded.Read(t, strings.NewReader(strings.Join(lines, "")), trace)
	var out strings.Builder
	require.NoError(t, trace.Write(&out))
	assert.Contains(t, out.String(), `"ts":2000000,"args":{"count":4,"time":0.2}`)
	assert.NotContains(t, out.String(), `"ts":1000000`)
}
