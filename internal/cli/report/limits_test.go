package report_test

import (
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
)

func TestALineOfEmptyObjectsIsRefused(t *testing.T) {
	capped.Run(t, func() {
		_, err := read(`{"resourceProfiles":[`, strings.Repeat("{},", 16<<20), "{}]}")
		require.ErrorContains(t, err, "objects")
	})
}

func TestManyReferencesToAHugeStringTakeLittle(t *testing.T) {
	capped.Run(t, func() {
		recording, err := read(`{"resourceProfiles":[{"scopeProfiles":[{"profiles":[`, strings.Repeat("{},", 10000), `{}]}]}],`,
			`"dictionary":{"stringTable":["`, strings.Repeat("x", 8<<20), `"]}}`)
		require.NoError(t, err)
		require.Equal(t, []string{strings.Repeat("x", 16<<10)}, recording.Types())
	})
}

func named(text string) profile.Process {
	frame := &profile.Frame{
		Mapping: &profile.Mapping{Path: text, GoBuildID: text}, Lines: []profile.Line{{Function: text, SystemName: text, File: text}},
	}
	return profile.Process{
		PID: 1, ServiceName: text, ExecutableName: text, ExecutablePath: text,
		Profiles: []profile.Profile{{Type: profile.CPU(), Period: 1, Samples: []profile.Sample{{Stack: []*profile.Frame{frame}, ThreadName: text, Value: 3}}}},
		Metrics:  []profile.Metric{{Name: profile.HeapInUse, HeapKind: profile.HeapUser}},
		Calls:    []profile.Call{{CallSeries: profile.CallSeries{Group: "libc", Function: text}, Count: 1}},
	}
}

func requirePlain(t *testing.T, text []byte) {
	require.True(t, utf8.Valid(text))
	require.NotContains(t, string(text), "\x1b")
}

// FuzzTargetText puts a target's text in every field, and follows it to a report.
func FuzzTargetText(f *testing.F) {
	f.Add("\xff\x1b[2J\n;é", uint16(1))
	f.Add("\xe2\x82\xac", uint16(60000))
	f.Fuzz(func(t *testing.T, text string, copies uint16) {
		text = strings.Repeat(text[:min(len(text), 64)], int(copies))
		lines := encode(t, 0, named(text))
		for _, line := range lines {
			requirePlain(t, []byte(line))
			require.Less(t, len(line), 256<<10)
		}
		recording, err := read(lines...)
		require.NoError(t, err)
		require.EqualValues(t, 3, total(t, recording, "samples"))
		requirePlain(t, report.Folded(profileOf(t, recording, "samples")))
		requirePlain(t, report.TopCalls(recording, nil, 5))
	})
}

func FuzzRecording(f *testing.F) {
	for _, line := range encode(f, 0, named("shop")) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, text string) {
		recording, _ := read(text)
		for _, name := range recording.Types() {
			p := profileOf(t, recording, name)
			requirePlain(t, report.Folded(p))
			requirePlain(t, report.Top(p, report.ByDefault, 5))
		}
		requirePlain(t, report.TopCalls(recording, nil, 5))
		trace := report.NewTrace()
		if _, err := input.Read(strings.NewReader(text), trace); err == nil {
			require.NoError(t, trace.Write(io.Discard))
		}
	})
}
