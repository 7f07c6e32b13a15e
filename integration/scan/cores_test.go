package scan_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
)

func scanCore(t *testing.T, file []byte) *scan.Result {
	core, err := image.OpenCore(t.Context(), bytes.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	defer core.Close()
	result, err := scan.Run(t.Context(), core, scan.Options{MaxBytes: math.MaxInt64})
	require.NoError(t, err)
	return result
}
