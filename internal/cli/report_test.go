package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// recording is the file exporter's output for the exact mode of
// e2e/testdata/known.c, which leaks 122,360 bytes, 70,000 of them in grow.
const recording = "testdata/exact.jsonl"

func ebpfprof(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = Run(args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

func TestTopShowsEachTypeOfARealRecording(t *testing.T) {
	status, stdout, stderr := ebpfprof("", "report", recording)
	require.Zero(t, status, stderr)
	assert.Empty(t, stderr)
	assert.Contains(t, stdout, "alloc_space: 217 KiB (222660 bytes in 1059 blocks)\n")
	assert.Contains(t, stdout, "inuse_space: 119 KiB (122360 bytes in 58 blocks) in the last snapshot")
	assert.Regexp(t, `leak_space: 119 KiB .*\n +68 KiB  57.2%  70000 bytes in 1 block  known \(pid \d+\)\n +grow  \S*known.c:\d+\n(.*\n)? +main  `, stdout)
	assert.NotContains(t, stdout, "_objects")
}

func TestPprofHasTheTotalAndTheUnit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "leaks.pb.gz")
	status, _, stderr := ebpfprof("", "report", recording, "--type", "leak_space", "--format", "pprof", "-o", path)
	require.Zero(t, status, stderr)
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	p, err := pprof.ParseData(file)
	require.NoError(t, err)
	var total int64
	for _, sample := range p.Sample {
		total += sample.Value[0]
	}
	assert.EqualValues(t, 122_360, total)
	assert.Equal(t, "bytes", p.SampleType[0].Unit)
}

func TestACutRecordingWarnsAndIsStillReported(t *testing.T) {
	text, err := os.ReadFile(recording)
	require.NoError(t, err)
	status, stdout, stderr := ebpfprof(string(text[:len(text)-10]), "report", "-")
	assert.Zero(t, status)
	assert.Contains(t, stdout, "leak_space: 119 KiB")
	assert.Regexp(t, `^ebpfprof: warning: -: line \d+: the last line is cut short`, stderr)
}

func TestAFolderOfRotatedFilesIsOneRecording(t *testing.T) {
	text, err := os.ReadFile(recording)
	require.NoError(t, err)
	folder, lines := t.TempDir(), strings.SplitAfter(string(text), "\n")
	for name, content := range map[string]string{
		"r-2026-01-01T00-00-00.000-size.jsonl": lines[0], "r-2026-01-02T00-00-00.000-size.jsonl": strings.Join(lines[1:], ""), "r.jsonl": "", "state": "\x00\x01",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	_, whole, _ := ebpfprof("", "report", recording)
	status, stdout, stderr := ebpfprof("", "report", folder)
	assert.Zero(t, status)
	assert.Equal(t, whole, stdout)
	assert.Regexp(t, `left out \S+r.jsonl: it is empty\n.*left out \S+state: it is binary data`, stderr)
}

func TestFindingsComeFirstUnlessAFormatIsChosen(t *testing.T) {
	_, stdout, _ := ebpfprof("", "report", recording)
	assert.Regexp(t, `^known \(pid \d+\) has leaked 119 KiB.\n\n1. 68 KiB.*\n   at   grow  \S*known.c:\d+\n`, stdout)
	_, stdout, _ = ebpfprof("", "report", recording, "--format", "top")
	assert.NotContains(t, stdout, "has leaked")
}

func TestTheGateReadsAReleasedRecording(t *testing.T) {
	status, stdout, stderr := ebpfprof("", "report", recording, "--fail-on-leak", "100KiB", "--format", "json")
	assert.Equal(t, 3, status)
	assert.Contains(t, stdout, `"bytes": 70000`)
	assert.Equal(t, "ebpfprof: --fail-on-leak: 119 KiB has leaked, which is more than 100 KiB\n", stderr)
	status, _, stderr = ebpfprof("", "report", recording, "--fail-on-leak", "1MiB")
	assert.Equal(t, 4, status)
	assert.Contains(t, stderr, "its growth was not recorded")
}

func TestAServiceIsAlsoKnownByItsExecutable(t *testing.T) {
	text, err := os.ReadFile(recording)
	require.NoError(t, err)
	renamed := filepath.Join(t.TempDir(), "renamed.jsonl")
	text = bytes.ReplaceAll(text, []byte(`"stringValue":"known"`), []byte(`"stringValue":"shop"`))
	var lines []byte
	for line := range bytes.Lines(text) {
		if data, err := (&pprofile.JSONUnmarshaler{}).UnmarshalProfiles(line); err == nil && data.SampleCount() > 0 {
			attributes := data.ResourceProfiles().At(0).Resource().Attributes()
			attributes.PutStr("service.name", "shop")
			attributes.PutStr("process.executable.name", "known")
			line, err = (&pprofile.JSONMarshaler{}).MarshalProfiles(data)
			require.NoError(t, err)
			lines = append(append(lines, line...), '\n')
		}
	}
	require.NoError(t, os.WriteFile(renamed, lines, 0o600))
	_, stdout, _ := ebpfprof("", "report", renamed, "--service", "known", "--type", "alloc_space")
	assert.Regexp(t, `(?s)^alloc_space: 217 KiB.* shop \(pid`, stdout)
	for _, args := range [][]string{{renamed, "--base", recording}, {recording, "--base", renamed}} {
		_, stdout, _ = ebpfprof("", append([]string{"report", "--type", "alloc_space"}, args...)...)
		assert.Equal(t, "alloc_space: +0 B (0 bytes in 0 blocks), compared with the base\n", stdout)
	}
}

func TestAMistakeGivesOneLineAndNoOutput(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for want, args := range map[string][]string{
		"name a recording":                 {},
		"no such file":                     {"missing.jsonl"},
		"is a directory with no files":     {t.TempDir()},
		"cli.go: it is plain text":         {recording, "cli.go"},
		"empty: it is empty":               {empty},
		"has no call metrics":              {recording, "--format", "trace"},
		"nothing in the recording matches": {recording, "--pid", "1"},
		"--service; it has: known":         {recording, "--service", "shop"},
		"give a size":                      {recording, "--fail-on-leak", "much"},
		"give the time since":              {recording, "--from", "noon"},
		"--by must be":                     {recording, "--by", "line"},
		"missing-base.jsonl":               {recording, "--base", "missing-base.jsonl"},
		"--http: listen tcp":               {recording, "--http", "everywhere"},
		"would overwrite":                  {empty, "-o", empty},
		"--format must be":                 {recording, "--format", "svg"},
		"--top must not":                   {recording, "--top", "-1"},
		"is not a sample type":             {recording, "--type", "heap"},
		"unknown flag: --colour":           {recording, "--colour"},
	} {
		status, stdout, stderr := ebpfprof("", append([]string{"report"}, args...)...)
		assert.Equal(t, 1, status, want)
		assert.Empty(t, stdout, want)
		assert.Contains(t, stderr, want)
		assert.Equal(t, 1, strings.Count(stderr, "\n"), want)
	}
}
