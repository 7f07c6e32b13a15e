package memory

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

func TestOldBytesAreTheLeastInUseOverTheMinimumAge(t *testing.T) {
	const minAge = 5
	var f floor
	random, readings := rand.New(rand.NewPCG(1, 2)), make([]float64, minAge)
	for now := range 1000 {
		bytes := float64(now + random.IntN(20))
		readings = append(readings, bytes)
		old, settled := f.observe(kernel.Time(now), leak.Amount{Bytes: bytes}, minAge)
		require.InDelta(t, slices.Min(readings[now:]), old.Bytes, 0, now)
		require.InDelta(t, slices.Min(readings[len(readings)-2:]), settled.Bytes, 0, now)
	}
}
