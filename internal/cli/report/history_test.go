package report

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

func TestAHistoryIsBoundedAndHasWholeReadingsInAnyOrder(t *testing.T) {
	var h history
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(10_000) {
		h.add(time.Unix(int64(n), 0), profile.RegionMalloc, int64(n))
		h.add(time.Unix(int64(n), 0), profile.RegionData, 1)
	}
	readings := h.inOrder()
	assert.InDelta(t, 0.75*maxReadings, len(readings), maxReadings/4)
	assert.EqualValues(t, 9999, readings[len(readings)-1].Time.Unix())
	for _, r := range readings {
		require.Equal(t, map[profile.Region]int64{profile.RegionMalloc: r.Time.Unix(), profile.RegionData: 1}, r.Bytes)
	}
}
