package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// stream can be read while a process writes to it.
type stream struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func (s *stream) await(t *testing.T, text string) {
	t.Helper()
	waitFor(t, text, func() bool { return strings.Contains(s.String(), text) })
}

// tool is a run of the ebpfprof binary, in a directory of its own.
type tool struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr stream
}

func newTool(t *testing.T, args ...string) *tool {
	binary, err := filepath.Abs(toolBinary)
	require.NoError(t, err)
	c := &tool{Cmd: exec.CommandContext(t.Context(), binary, args...), t: t}
	// Whoever ran the tests through sudo is not to run the commands.
	c.Dir, c.Env, c.Stdout, c.Stderr = t.TempDir(), append(os.Environ(), "SUDO_UID="), &c.stdout, &c.stderr
	t.Cleanup(func() {
		if c.Process != nil && c.ProcessState == nil {
			_ = c.Wait()
		}
		if t.Failed() {
			t.Logf("%v\n%s\n%s", c.Args, &c.stderr, &c.stdout)
		}
	})
	return c
}

func newRecord(t *testing.T, args ...string) *tool {
	return newTool(t, append([]string{"record", "-o", "out.jsonl"}, args...)...)
}

// startRecord returns once the probes are attached.
func startRecord(t *testing.T, args ...string) *tool {
	c := newRecord(t, args...)
	require.NoError(t, c.Start())
	c.stderr.await(t, "Recording to")
	return c
}

// under has another program run the tool.
func (c *tool) under(command ...string) {
	path, err := exec.LookPath(command[0])
	require.NoError(c.t, err)
	c.Path, c.Args = path, append(command, c.Args...)
}

// status runs the tool to its end.
func (c *tool) status() int {
	if c.Process == nil {
		require.NoError(c.t, c.Start())
	}
	_ = c.Wait()
	return c.ProcessState.ExitCode()
}

func (c *tool) interrupt() {
	require.NoError(c.t, c.Process.Signal(os.Interrupt))
	require.Zero(c.t, c.status())
}

func (c *tool) recording() string { return filepath.Join(c.Dir, "out.jsonl") }

func (c *tool) results() *results { return readRecording(c.t, c.recording()) }

// summary returns the report of the whole recording.
func summary(t *testing.T, s *stream) string {
	_, text, found := strings.Cut(s.String(), "\nIn all: ")
	require.True(t, found)
	return text
}

// copyForAnyone puts a file where a user other than root can run it.
func copyForAnyone(t *testing.T, path string) string {
	directory := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(directory), 0o755))
	output(t, "cp", path, directory)
	return filepath.Join(directory, filepath.Base(path))
}
