// Package elftest builds and opens ELF files for tests.
package elftest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

// Run runs a command line, which is split at spaces, and returns its output.
func Run(t testing.TB, line string) string {
	t.Helper()
	words := strings.Fields(line)
	var stderr strings.Builder
	cmd := exec.Command(words[0], words[1:]...)
	// Some inputs use cgo, which the build of the tests themselves may have turned off.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", line, &stderr)
	return string(out)
}

// Build runs a compiler with "-o PATH" put for the word OUT, and returns the path.
func Build(t testing.TB, line string) string {
	t.Helper()
	// The directories of t.TempDir hold the test's name, which may have a comma.
	dir, err := os.MkdirTemp("", "elftest")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	path := filepath.Join(dir, "program")
	Run(t, strings.Replace(line, "OUT", "-o "+path, 1))
	return path
}

// Open opens an ELF file until the end of the test.
func Open(t testing.TB, path string) *elffile.File {
	t.Helper()
	raw, err := os.Open(path)
	require.NoError(t, err)
	f, err := elffile.New(raw)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, f.Close()) })
	return f
}

// Read returns the contents of a file.
func Read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// Function returns the symbol of that name.
func Function(t testing.TB, f *elffile.File, name string) elffile.Symbol {
	t.Helper()
	symbols, err := f.Functions(func(b []byte) bool { return string(b) == name })
	require.NoError(t, err)
	require.NotEmpty(t, symbols, name)
	return symbols[0]
}

// Libc returns the path of the system's C library.
func Libc(t testing.TB) string {
	t.Helper()
	return filepath.Clean(strings.TrimSpace(Run(t, "gcc -print-file-name=libc.so.6")))
}

// Damage calls use with copies of image that are cut short or have bytes changed.
func Damage(image []byte, copies int, use func([]byte)) {
	const prime = 7919
	for i := range copies {
		use(image[:len(image)*i/copies])
		damaged := append([]byte(nil), image...)
		for j := range 24 {
			damaged[(i*24+j)*prime%len(damaged)] ^= byte(i + 1<<(j%8))
		}
		use(damaged)
	}
}
