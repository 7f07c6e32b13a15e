//go:build !vm

package scan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// lostWhileMoving returns, in order, the share of the planted blocks that each scan calls lost. None may call another lost.
func lostWhileMoving(t testing.TB, variant string, scans int) (shares []float64) {
	program, inspector := workload.Start(t, "moving-"+variant), rig.NewInspector(t)
	planted := map[string]string{"glibc": "760-byte block", "jemalloc": "768-byte block"}[variant]
	for range scans {
		lost := byType(inspector.Scan(program.PID), scan.Lost, "")
		shares = append(shares, float64(lost[planted])/1000)
		delete(lost, planted)
		require.Empty(t, lost)
	}
	slices.Sort(shares)
	return shares
}

//test:slow
//test:timed
func TestMovingPointersMakeNoBlockLost(t *testing.T) {
	for _, variant := range []string{"glibc", "jemalloc"} {
		t.Run(variant, func(t *testing.T) { assert.Greater(t, lostWhileMoving(t, variant, 5)[2], 0.9) })
	}
}

// BenchmarkMovingPointers is that test with 100 scans.
func BenchmarkMovingPointers(b *testing.B) {
	for _, variant := range []string{"glibc", "jemalloc"} {
		b.Run(variant, func(b *testing.B) {
			shares := lostWhileMoving(b, variant, 100)
			b.ReportMetric(shares[0], "least-found")
			b.ReportMetric(shares[50], "median-found")
		})
	}
}
