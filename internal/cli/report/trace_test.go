package report_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/recorded"
)

func call(group, function string, thread int, count int64, took time.Duration) profile.Call {
	c := profile.Call{CallSeries: profile.CallSeries{Group: group, Function: function, ThreadID: thread}, Count: count, Time: took}
	if took > 0 {
		c.Durations[0] = uint64(count)
	}
	return c
}

// callIntervals has a thread that reads in two intervals, and a tracepoint from the second on.
func callIntervals(t *testing.T) (lines []string) {
	for i, calls := range [][]profile.Call{
		{call("syscalls", "read", 8, 10, 100*time.Millisecond)},
		{call("syscalls", "read", 8, 14, 300*time.Millisecond), call("ext4", "a\"\n", 0, 3, 0)},
	} {
		lines = append(lines, encode(t, i+1, profile.Process{PID: 7, ServiceName: "shop", Since: time.Unix(1, 0), Calls: calls})...)
	}
	return lines
}

func TestATraceHasTheCountAndTimeOfEachInterval(t *testing.T) {
	lines := callIntervals(t)
	for range 2 {
		trace := report.NewTrace()
		recorded.Read(t, strings.NewReader(strings.Join(lines, "")), trace)
		var out strings.Builder
		require.NoError(t, trace.Write(&out))
		assert.JSONEq(t, `{"traceEvents": [
			{"ph":"M", "name":"process_name", "pid":7, "tid":7, "ts":0, "args":{"name":"shop"}},
			{"ph":"C", "name":"a\"\n", "cat":"ext4", "id":"ext4", "pid":7, "tid":7, "ts":2000000, "args":{"count":3}},
			{"ph":"C", "name":"a\"\n", "cat":"ext4", "id":"ext4", "pid":7, "tid":7, "ts":3000000, "args":{"count":0}},
			{"ph":"C", "name":"read", "cat":"syscalls", "id":"syscalls 8", "pid":7, "tid":8, "ts":1000000, "args":{"count":10, "time":0.1}},
			{"ph":"C", "name":"read", "cat":"syscalls", "id":"syscalls 8", "pid":7, "tid":8, "ts":2000000, "args":{"count":4, "time":0.2}},
			{"ph":"C", "name":"read", "cat":"syscalls", "id":"syscalls 8", "pid":7, "tid":8, "ts":3000000, "args":{"count":0, "time":0}}
		]}`, out.String())
		slices.Reverse(lines)
	}
}
