package rig

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
)

// Inspector scans running processes, as `ebpfprof inspect` does.
type Inspector struct {
	scan.Options
	t    testing.TB
	host *image.Host
}

// NewInspector returns one without a limit on memory. It is closed when the test ends.
func NewInspector(t testing.TB) *Inspector {
	k, err := kernel.Open(kernel.Options{RingBytes: 64 << 10})
	require.NoError(t, err)
	t.Cleanup(func() { k.Close() })
	host, err := image.OpenHost(k)
	require.NoError(t, err)
	t.Cleanup(host.Close)
	return &Inspector{scan.Options{MaxBytes: math.MaxInt64}, t, host}
}

// Try scans a process.
func (i *Inspector) Try(pid int) (*scan.Result, error) {
	live, err := i.host.Open(pid)
	if err != nil {
		return nil, err
	}
	defer live.Close()
	return scan.Run(i.t.Context(), live, i.Options)
}

// Scan is Try for a scan that must succeed.
func (i *Inspector) Scan(pid int) *scan.Result {
	result, err := i.Try(pid)
	require.NoError(i.t, err)
	return result
}
