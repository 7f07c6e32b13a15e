// Package compat checks that whatever worked with a release still works: Go programs,
// configurations, command lines, queries and recordings. testdata has a folder of facts for
// each release. If a test here fails, change the product and not the facts.
//
// The tests see only what a user sees: the receiver's package, metadata.yaml and the
// binaries that `make build` produces. Those that profile need root.
package compat

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

const (
	collectorBinary = "../dist/otelcol-ebpfprof"
	toolBinary      = "../dist/ebpfprof"
)

func TestMain(m *testing.M) {
	// `make test` has built the binaries already, and not as root.
	if os.Getenv("MAKELEVEL") == "" {
		if output, err := exec.Command("make", "-C", "..", "build").CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "make build: %v\n%s", err, output)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

// forEachRelease runs test once for each folder of testdata, and gives it that folder's path.
func forEachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Helper()
	for _, release := range releases(t) {
		t.Run(filepath.Base(release), func(t *testing.T) { test(t, release) })
	}
}

func releases(t *testing.T) (folders []string) {
	t.Helper()
	entries, err := os.ReadDir("testdata")
	require.NoError(t, err)
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, filepath.Join("testdata", entry.Name()))
		}
	}
	require.NotEmpty(t, folders)
	return folders
}

func readFile(t *testing.T, folder, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(folder, name))
	require.NoError(t, err)
	return string(text)
}

// readLines returns the lines of a file that are neither blank nor comments. There must be some.
func readLines(t *testing.T, folder, name string) (lines []string) {
	t.Helper()
	for line := range strings.Lines(readFile(t, folder, name)) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	require.NotEmpty(t, lines, name)
	return lines
}

// readYAML also reads JSON.
func readYAML(t *testing.T, folder, name string, into any) {
	t.Helper()
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, folder, name)), into), name)
}

// runTool runs today's ebpfprof, which must succeed, and returns what it printed.
func runTool(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, diagnostics bytes.Buffer
	cmd := exec.CommandContext(t.Context(), toolBinary, args...)
	cmd.Stdout, cmd.Stderr = &out, &diagnostics
	require.NoError(t, cmd.Run(), "ebpfprof %s\n%s", strings.Join(args, " "), &diagnostics)
	return out.String(), diagnostics.String()
}
