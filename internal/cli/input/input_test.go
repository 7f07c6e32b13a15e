package input_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// requests returns profiles of 1, 2 and 4 CPU samples, with metrics after the first.
func requests(profiles pprofile.Marshaler, metrics pmetric.Marshaler) (all []string) {
	for n := range int64(3) {
		frame := &profile.Frame{Lines: []profile.Line{{Function: "f"}}}
		snapshot := &profile.Snapshot{Start: time.Unix(n+1, 0), End: time.Unix(n+2, 0), Processes: []profile.Process{{
			PID: 7, ServiceName: "shop", Metrics: []profile.Metric{{Name: profile.MemoryResident, Part: "malloc", Int: 9}},
			Profiles: []profile.Profile{{Type: profile.CPU(), Period: 1, Samples: []profile.Sample{{Stack: []*profile.Frame{frame}, Value: 1 << n}}}},
		}}}
		encoder := otlp.Encoder{SampleAttributes: []string{otlp.ServiceName}}
		all = append(all, string(must(profiles.MarshalProfiles(slices.Collect(encoder.Profiles(snapshot))[0]))))
		if n == 0 {
			all = append(all, string(must(metrics.MarshalMetrics(slices.Collect(encoder.Metrics(snapshot))[0]))))
		}
	}
	return all
}

func gzipped(text string) string {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	must(w.Write([]byte(text)))
	must(0, w.Close())
	return file.String()
}

func zstdOf(text string) string {
	return string(must(zstd.NewWriter(nil)).EncodeAll([]byte(text), nil))
}

func withLengths(all []string, pack func(string) string) (file string) {
	for _, request := range all {
		file += string(binary.BigEndian.AppendUint32(nil, uint32(len(pack(request))))) + pack(request)
	}
	return file
}

func read(file string) (_ *report.Recording, said string) {
	recording := report.NewRecording()
	damage, err := input.Read(strings.NewReader(file), recording)
	if err != nil {
		return recording, "error: " + err.Error()
	}
	return recording, strings.Join(damage, "; ")
}

func total(r *report.Recording, typeName string) (sum int64) {
	for _, sample := range must(r.Profile(typeName)).Sample {
		sum += sample.Value[0]
	}
	return sum
}

func TestEveryFormOfAFileGivesTheSameFigures(t *testing.T) {
	texts, protos := requests(&pprofile.JSONMarshaler{}, &pmetric.JSONMarshaler{}), requests(&pprofile.ProtoMarshaler{}, &pmetric.ProtoMarshaler{})
	clean := strings.Join(texts, "\n") + "\n"
	var indented bytes.Buffer
	for _, text := range texts {
		require.NoError(t, json.Indent(&indented, []byte(text+"\n"), "", "  "))
	}
	for name, file := range map[string]string{
		"clean": clean, "CRLF and BOM": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"), "blank lines": "\n" + strings.Join(texts, "\n \t\n"),
		"no line ends": strings.Join(texts, ""), "logs": `{"resourceLogs":[]}` + "\n" + clean, "indented": indented.String(),
		"gzip": gzipped(clean), "zstd": zstdOf(clean[:100]) + zstdOf(clean[100:]), "JSON with zstd inside": withLengths(texts, zstdOf),
		"proto": withLengths(protos, strings.Clone), "proto with zstd inside": withLengths(protos, zstdOf), "zstd of proto": zstdOf(withLengths(protos, strings.Clone)),
	} {
		recording, said := read(file)
		assert.Empty(t, said, name)
		assert.EqualValues(t, 7, total(recording, "samples"), name)
		assert.True(t, recording.HasMemory(), name)
	}
	recording, said := read(protos[3])
	assert.Empty(t, said)
	assert.EqualValues(t, 4, total(recording, "samples"))
}

func TestDamageCostsOnlyWhatIsDamaged(t *testing.T) {
	r, protos := requests(&pprofile.JSONMarshaler{}, &pmetric.JSONMarshaler{}), withLengths(requests(&pprofile.ProtoMarshaler{}, &pmetric.ProtoMarshaler{}), strings.Clone)
	for _, c := range []struct {
		file  string
		total int64
		said  string
	}{
		{r[0] + "\n" + r[2][:50], 1, "line 2: the last line is cut short"},
		{gzipped(r[0]+"\n") + gzipped(r[2])[:200], 1, "the last line is cut short"},
		{r[0] + "\n" + r[2][:50] + "\n" + r[3], 5, "1 line is damaged, and was left out: line 2: it is cut short"},
		{r[0] + "\n" + r[2][:50] + r[3], 5, "1 line is damaged"},
		{r[0][50:] + "\n" + r[2] + "\nhello\n\x00\x00\x00" + r[3], 6, "3 lines are damaged, and were left out; the first is line 1"},
		{r[0] + "\n" + `{"resourceProfiles":7}`, 1, "line 2: decode profiles"},
		{protos[:len(protos)-9], 3, "request 4 is cut short"},
		{strings.ReplaceAll(r[0], `"stackIndex":1`, `"stackIndex":99`), 1, "error: line 1: the dictionary has no stack 99"},
	} {
		recording, said := read(c.file)
		assert.Contains(t, said, c.said)
		assert.Equal(t, c.total, total(recording, "samples"), c.said)
	}
}

func TestALineThatIsTornAnywhereAddsNothing(t *testing.T) {
	r := requests(&pprofile.JSONMarshaler{}, &pmetric.JSONMarshaler{})
	for end := 1; end < len(r[2]); end++ {
		recording, said := read(r[0] + "\n" + r[2][:end] + r[3])
		require.Contains(t, said, "1 line is damaged", end)
		require.EqualValues(t, 5, total(recording, "samples"), end)
	}
}

func TestAFileOfTheWrongKindIsToldWhatItIs(t *testing.T) {
	for file, want := range map[string]string{
		"": "it is empty", "\uFEFF \r\n": "it is empty", gzipped(""): "it is empty", "\xff\xfe{\x00": "UTF-16", `{"resourceSpans":[]}`: "only logs or traces",
		"\x7fELF\x02\x01": "inspect --core", "PERFILE2\x00": "perf.data", "<!DOCTYPE html>": "a web page", "PK\x03\x04\x00": "application/zip",
		"{\n  \"version\": 1,\n  \"processes\": []\n}": "--format json", `{"a":1}`: "JSON with neither", "main;f 3\n": "plain text", "\x00\x01\x02": "binary data",
		`{"resourceProfiles":[{`: "no whole request",
	} {
		_, said := read(file)
		assert.Regexp(t, "^error: .*"+want, said)
	}
}

func TestAnotherProducersSamplesAreAllCountedAndNamed(t *testing.T) {
	recording, said := read(`{"resourceProfiles":[{"resource":{"attributes":[{"key":"process.pid","value":{"intValue":"42"}},` +
		`{"key":"process.executable.name","value":{"stringValue":"other"}}]},"scopeProfiles":[{"profiles":[{"sampleType":{"typeStrindex":1,"unitStrindex":2},` +
		`"samples":[{"stackIndex":1,"timestampsUnixNano":["1","2","3"]},{"stackIndex":2,"values":["2","5"]}]}]}]}],"dictionary":{` +
		`"stringTable":["","samples","count","alpha","/usr/bin/other"],"mappingTable":[{},{"filenameStrindex":4}],"functionTable":[{},{"nameStrindex":3}],` +
		`"locationTable":[{},{"mappingIndex":1,"lines":[{"functionIndex":1}]},{"mappingIndex":1,"address":"4660"}],` +
		`"stackTable":[{},{"locationIndices":[1]},{"locationIndices":[2,1]}]}}`)
	require.Empty(t, said)
	p := must(recording.Profile("samples"))
	assert.Equal(t, "other;alpha 3\nother;alpha;other+0x1234 7\n", string(report.Folded(p)))
	assert.Equal(t, []string{"42"}, p.Sample[0].Label[otlp.ProcessPID])
}

func TestAProfileOfGoIsRead(t *testing.T) {
	waits := pprof.NewProfile("waits" + time.Now().String())
	for i := range 5 {
		waits.Add(i, 1)
	}
	var file bytes.Buffer
	require.NoError(t, waits.WriteTo(&file, 0))
	recording, said := read(file.String())
	require.Empty(t, said)
	assert.Regexp(t, `^input.test;testing.tRunner;\S+TestAProfileOfGoIsRead 5\n$`, string(report.Folded(must(recording.Profile(waits.Name())))))
}

func TestAProtocolBufferOfEmptyMessagesIsRefused(t *testing.T) {
	capped.Run(t, func() {
		_, said := read(withLengths([]string{strings.Repeat("\x0a\x00", 16<<20)}, strings.Clone))
		require.Contains(t, said, "fields")
	})
}

func FuzzFile(f *testing.F) {
	protos := requests(&pprofile.ProtoMarshaler{}, &pmetric.ProtoMarshaler{})
	f.Add(protos[0])
	f.Add(withLengths(protos, zstdOf))
	f.Fuzz(func(t *testing.T, file string) {
		recording, _ := read(file)
		for _, name := range recording.Types() {
			require.NotContains(t, string(report.Folded(must(recording.Profile(name)))), "\x1b")
		}
	})
}
