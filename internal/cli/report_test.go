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

func TestAMistakeGivesOneLineAndNoOutput(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for want, args := range map[string][]string{
		"name a recording":                 {},
		"no such file":                     {"missing.jsonl"},
		"is a directory":                   {"testdata"},
		"cli.go: line 1:":                  {recording, "cli.go"},
		"has no profiles":                  {empty},
		"has no call metrics":              {recording, "--format", "trace"},
		"nothing in the recording matches": {recording, "--pid", "1"},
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
