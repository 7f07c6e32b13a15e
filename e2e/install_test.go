package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/ebpfprof/ebpfprof"

// in runs a script that must succeed, in a directory.
func in(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	return output(t, "bash", append([]string{"-euo", "pipefail", "-c", "cd \"$0\"\n" + script, dir}, args...)...)
}

// publish commits the working tree to a new repository, and has Go fetch the module
// from there, as docs/installation.md says.
func publish(t *testing.T) (commit string) {
	repository := t.TempDir()
	in(t, "..", `git -c safe.directory='*' ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -x --no-same-owner -C "$1"`, repository)
	commit = in(t, repository, `git init -q -b main; git add .; git -c user.name=test -c user.email=test@localhost commit -qm test; git rev-parse HEAD`)
	t.Setenv("GOPRIVATE", module)
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "url.file://"+repository+".insteadOf")
	t.Setenv("GIT_CONFIG_VALUE_0", "https://"+module)
	t.Setenv("CGO_ENABLED", "0")
	return strings.TrimSpace(commit)
}

// checkCollector has a collector that was built or unpacked elsewhere profile a program.
func checkCollector(t *testing.T, binary string) {
	target := startProgram(t, "exact")
	config, recording := toFile(t, receiverFor(target.Process.Pid, exactHeap))
	cmd := collectorWith(config)
	cmd.Path, cmd.Dir = binary, t.TempDir()
	s := serve(t, cmd)
	target.work(t)
	s.shutDown(t)
	assert.Equal(t, liveBytes(), readRecording(t, recording).byLeaf(t, "inuse_space"))
}

// checkTool does the same for the tool. preload may be empty.
func checkTool(t *testing.T, binary, preload, source string) {
	dir := t.TempDir()
	output(t, "gcc", "-O2", "-g", "-o", dir+"/known", "testdata/known.c")
	in(t, dir, `echo | SUDO_UID= EBPFPROF_SAMPLE_BYTES=1 LD_PRELOAD=$2 "$1" record --heap --exact -o out.jsonl -- ./known exact`, binary, preload)
	r := readRecording(t, dir+"/out.jsonl")
	assert.Equal(t, liveBytes(), r.byLeaf(t, "inuse_space"))
	assert.Equal(t, []string{source}, r.Heap().Sources)
}

func TestAUsersOwnManifestAndGoInstallWorkFromAGitURL(t *testing.T) {
	commit, dir := publish(t), t.TempDir()
	manifest := regexp.MustCompile("(?s)```yaml\n(# manifest.yaml\n.*?)```").FindStringSubmatch(read(t, "../docs/installation.md"))
	require.NotNil(t, manifest)
	write(t, dir, "manifest.yaml", strings.Replace(manifest[1], module+" main", module+" "+commit, 1))
	builder, err := filepath.Abs("../.cache/bin/builder")
	require.NoError(t, err)
	// Without -trimpath, which ocb would add, the build shares Go's cache with the others.
	in(t, dir, `"$1" --config manifest.yaml --skip-compilation; go build -C collector -ldflags='-s -w' -o my-collector .`, builder)
	checkCollector(t, filepath.Join(dir, "collector/my-collector"))

	in(t, dir, `GOBIN=$PWD go install `+module+`/cmd/ebpfprof@`+commit)
	checkTool(t, filepath.Join(dir, "ebpfprof"), "", "uprobe")
}

func released(t *testing.T, suffix string) string {
	path, err := filepath.Abs(glob(t, "../dist/release/ebpfprof_*_"+suffix)[0])
	require.NoError(t, err)
	return path
}

func TestTheArchiveWorksWhereItIsUnpacked(t *testing.T) {
	dir := t.TempDir()
	in(t, dir, `tar -xzf "$1" --strip-components=1`, released(t, runtime.GOARCH+".tar.gz"))
	checkCollector(t, dir+"/otelcol-ebpfprof")
	checkTool(t, dir+"/ebpfprof", dir+"/libebpfprof.so", "usdt")
}

// The script stands in for systemd, in namespaces where it can install for real.
func TestTheDebianPackageInstallsAndItsServiceProfilesTheHost(t *testing.T) {
	dir := t.TempDir()
	output(t, "gcc", "-O2", "-g", "-o", dir+"/known", "testdata/known.c")
	cmd := exec.CommandContext(t.Context(), "testdata/try-package", released(t, runtime.GOARCH+".deb"), dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS}
	said, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", said)
	assert.NotContains(t, string(said), "without a capability")
	assert.Regexp(t, `ebpfprof_cpu_time_seconds_total\{.*job="known"`, read(t, dir+"/metrics"))
	assert.Positive(t, readRecording(t, dir+"/recording.jsonl").under(t, "samples", "heavy"))
}
