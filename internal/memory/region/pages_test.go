package region

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABitsetAgreesWithItsBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	set := bitset{random.Uint64(), 0, 0, random.Uint64() & random.Uint64()}
	for from := range uint64(257) {
		count, next := int64(0), uint64(256)
		for to := from; to < 256; to++ {
			require.Equal(t, count, set.count(from, to))
			if set[to/64]>>(to%64)&1 == 1 {
				count, next = count+1, min(next, to)
			}
		}
		require.Equal(t, next, set.next(from))
	}
}

func TestSmallAreasAreReadWholeAndHugeOnesShareTheRest(t *testing.T) {
	all := maxPages * pageSize()
	assert.Equal(t, all, largestReadWhole([]uint64{all / 4, all / 2}))
	assert.Equal(t, all/4, largestReadWhole([]uint64{1 << 50, all / 4, 1 << 45, all / 4}))
}

func TestRegionsAreFittedToTheKernelsCount(t *testing.T) {
	const noise = 5
	for name, c := range map[string]struct {
		tally tally
		want  Sizes
	}{
		"within the noise":       {tally{sure: Sizes{Arenas: 97}}, Sizes{Arenas: 97}},
		"not found":              {tally{sure: Sizes{Arenas: 60}}, Sizes{Arenas: 60, Other: 40}},
		"shared since a fork":    {tally{sure: Sizes{Arenas: 10}, doubtful: Sizes{Data: 90}}, Sizes{Arenas: 10, Data: 90}},
		"the zero page":          {tally{sure: Sizes{Arenas: 90}, doubtful: Sizes{Mapped: 5000}}, Sizes{Arenas: 90, Mapped: 10}},
		"sampled":                {tally{sure: Sizes{Data: 20}, estimated: Sizes{Managed: 30, Mapped: 10}}, Sizes{Data: 20, Managed: 60, Mapped: 20}},
		"no hit in one kind":     {tally{sampled: Sizes{Mapped: 1 << 40}}, Sizes{Mapped: 100}},
		"no hit in either kinds": {tally{sampled: Sizes{Mapped: 1 << 40, Managed: 1 << 39}}, Sizes{Other: 100}},
	} {
		assert.Equal(t, c.want, c.tally.fit(100, noise), name)
	}
}
