// Package recorded reads the recordings that tests have made.
package recorded

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/input"
)

// Read fails the test unless the file is a recording, and whole.
func Read(t testing.TB, file io.Reader, into input.Sink) {
	t.Helper()
	damage, err := input.Read(file, into)
	require.NoError(t, err)
	require.Empty(t, damage)
}
