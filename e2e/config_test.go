package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// configWith returns a --config value with the given section for the receiver.
func configWith(section string) string {
	return `yaml:
receivers: {ebpfprof: ` + section + `}
exporters: {debug: }
service:
  telemetry: {metrics: {level: none}}
  pipelines: {profiles: {receivers: [ebpfprof], exporters: [debug]}}`
}

func TestAConfigurationAsPeopleSaveItGivesTheSameFigures(t *testing.T) {
	target, dir := startProgram(t, "exact"), t.TempDir()
	t.Setenv("TARGET", strconv.Itoa(target.Process.Pid))
	t.Setenv("RECORDING", filepath.Join(dir, "recording.jsonl"))
	serving := serve(t, collectorWith(write(t, dir, "config.yaml", "\uFEFF"+strings.ReplaceAll(`receivers:
  ebpfprof:
    include:
      - pid: ${env:TARGET}
    exclude:
    cpu:
    leak:
    calls:
    heap:
      sample_bytes: 1B
      max_size: 1 MiB
      max_overhead_percent: unlimited
exporters:
  file:
    path: ${env:RECORDING}
service:
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file]}
`, "\n", "\r\n"))))
	target.work(t)
	serving.shutDown(t)
	assert.Contains(t, serving.log.String(), "Profiling CPU at 19 Hz, memory growth, heap, leaks in the processes that include selects;")
	assert.Equal(t, liveBytes(), readRecording(t, os.Getenv("RECORDING")).byLeaf(t, "inuse_space"))
}

func TestValuesMayComeFromTheEnvironment(t *testing.T) {
	t.Setenv("SIZE", "512KiB")
	t.Setenv("NUMBER", "1234")
	t.Setenv("AGE", "90s")
	output(t, collectorBinary, "validate", profilesGate, "--config", configWith(`{
  include: [{pid: "${env:NUMBER}", container_id: "${env:NUMBER}"}], leak: {min_age: "${env:AGE}"},
  heap: {sample_bytes: "${env:SIZE}", min_size: "${env:NUMBER}", max_overhead_percent: "${env:NUMBER}"}}`))
}

func TestValidateNamesTheKey(t *testing.T) {
	for section, want := range map[string]string{
		"{cpu: {frequenzy: 99}}":       "frequenzy",
		"{cpu: {frequency: fast}}":     "cpu.frequency",
		"{heap: {sample_bytes: 0}}":    "heap.sample_bytes",
		"{include: [{comm: '(open'}]}": "include[0].comm",
		"{leak: {min_age: 60}}":        "leak.min_age",
		"{heap: {sample_bytes: 1M}}":   "heap.sample_bytes",
		"{off_cpu: {states: [idle]}}":  "off_cpu.states[0]",
	} {
		text, err := exec.Command(collectorBinary, "validate", profilesGate, "--config", configWith(section)).CombinedOutput()
		require.Error(t, err, section)
		assert.Contains(t, string(text), want)
	}
}

func TestStartWithoutPrivilegesSaysWhatToDo(t *testing.T) {
	const nobody = 65534
	// The checkout may lie where other users cannot reach it, so the binary is
	// run through an inherited descriptor.
	binary, err := os.Open(collectorBinary)
	require.NoError(t, err)
	defer binary.Close()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/fd/3", profilesGate, "--config", configWith("{include: [{executable: ^/no/such/program}]}"))
	cmd.ExtraFiles = []*os.File{binary}
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	text, err := cmd.CombinedOutput()
	require.EqualError(t, err, "exit status 1", "%s", text)
	assert.Contains(t, string(text), "as root")
	assert.Contains(t, string(text), "CAP_BPF")
}
