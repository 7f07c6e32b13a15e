package leak

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

const mib = 1 << 20

// collect has a reading with a collection, whose size is all that it kept.
func collect(c *Collected, kept int64, isSure bool) int64 {
	c.Read(kept)
	c.Add(kept, isSure)
	return c.Judge()
}

func TestThreeSureCollectionsGiveAVerdictAndOthersTakeFive(t *testing.T) {
	for isSure, wanted := range map[bool]int{true: 3, false: 5} {
		c, count := &Collected{}, 1
		for collect(c, int64(10*count)*mib, isSure) == 0 {
			count++
		}
		assert.Equal(t, wanted, count)
		assert.EqualValues(t, 10*(count-1)*mib, c.Judge())
	}
}

func TestAVerdictLastsThroughCollectionsAtUnevenTimes(t *testing.T) {
	c := &Collected{}
	for i, kept := range []int64{8, 22, 27, 36, 37, 49, 150, 151, 600} {
		assert.Equal(t, i >= 2, collect(c, kept*mib, true) > 0, kept)
	}
}

func TestWhatIsAddedBetweenCollectionsCountsAsFarAsItWasKeptBefore(t *testing.T) {
	c := &Collected{}
	for _, kept := range []int64{10, 20, 40} {
		c.Read(2 * kept * mib)
		c.Add(kept*mib, true)
	}
	c.Read(100 * mib)
	assert.EqualValues(t, (30+10)*mib, c.Judge())
}

func TestAVerdictEndsWhenTheHeapStopsGrowing(t *testing.T) {
	for _, collects := range []bool{true, false} {
		c := &Collected{}
		for kept := range int64(20) {
			collect(c, (1+kept)*10*mib, true)
		}
		for range leastPatience + 1 {
			if c.Read(200 * mib); collects {
				c.Add(200*mib, true)
			}
		}
		assert.Zero(t, c.Judge())
	}
}

func TestASawtoothGetsAVerdictOnlyIfItsFloorRises(t *testing.T) {
	for seed := range uint64(20) {
		random, flat, rising := rand.New(rand.NewPCG(seed, 1)), &Collected{}, &Collected{}
		for i := range int64(200) {
			garbage := random.Int64N(50 * mib)
			if leaked := collect(flat, 100*mib+garbage, false); i > 10 {
				assert.Zero(t, leaked)
			}
			collect(rising, (100+2*i)*mib+garbage, false)
		}
		assert.Positive(t, rising.startOfRise())
	}
}
