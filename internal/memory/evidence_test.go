package memory

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// story is a heap that a test takes through intervals of one second. Blocks are old after two.
type story struct {
	*Heap
	now     kernel.Time
	address uint64
}

func newStory() *story {
	h := openHeap(config.Leak{Enabled: true, MinAge: config.Duration(2 * time.Second), RequireGrowth: true})
	h.Status.Totals = leak.Totals{Late: true, Counted: true}
	return &story{Heap: h, now: kernel.Time(time.Hour)}
}

// at returns a stack of calls at these addresses, leaf first.
func at(addresses ...uint64) stack.Stack {
	var calls []stack.Call
	for _, address := range addresses {
		calls = append(calls, stack.Call{Object: 1, Address: address})
	}
	return stack.Of(calls...)
}

func (s *story) newBlock(frames stack.Stack) (BlockID, *Site) {
	s.address++
	s.now++
	return BlockID{s.address, s.now}, s.Site([]byte(frames), stack.Thread{})
}

func (s *story) grow(bytes, blocks float64) {
	s.Status.Totals.Memory.Used += bytes
	s.Status.Totals.Blocks += blocks
}

// allocate makes a block that is traced.
func (s *story) allocate(frames stack.Stack, size uint64) BlockID {
	id, site := s.newBlock(frames)
	s.Allocate(id, size, site, Weigh(size, 1))
	s.Track(id, site, Weigh(size, 1))
	s.grow(float64(size), 1)
	return id
}

func (s *story) free(id BlockID) {
	_, amount := s.Find(id)
	s.Free(id, s.now, nil)
	s.grow(-amount.Bytes, -1)
}

// next ends the interval, and returns the leaked bytes by stack.
func (s *story) next() map[stack.Stack]float64 {
	s.now = s.now.Add(time.Second)
	leaked := map[stack.Stack]float64{}
	for _, site := range s.EndInterval(s.now).Sites {
		if site.Leaked.Bytes > 0 {
			leaked[site.Stack] += site.Leaked.Bytes
		}
	}
	return leaked
}

// verdictBy is the interval from which a steady leak has its verdict.
const verdictBy = 2 + leak.RisesForVerdict

func TestAVerdictIsGivenAndKeptThoughEventsAreLost(t *testing.T) {
	s := newStory()
	for interval := 1; interval <= 60; interval++ {
		for range 100 {
			s.allocate(at(1), 1000)
		}
		if interval%4 == 0 {
			s.DoubtAll()
		}
		if leaked := s.next(); interval >= 3*verdictBy {
			require.Positive(t, leaked[at(1)], "interval %d", interval)
			require.LessOrEqual(t, leaked[at(1)], 1.1*s.Status.Totals.Memory.Used)
		}
	}
}

func TestAVerdictOutlastsWindowsThatCatchNothingButNotItsLeak(t *testing.T) {
	s := newStory()
	for range verdictBy + 2 {
		for range 100 {
			s.allocate(at(1), 10000)
		}
		s.next()
	}
	s.DoubtAll()
	s.Status.Totals.Sight = leak.Estimated
	for interval := range 100 {
		s.grow(1e6, 0)
		require.Contains(t, s.next(), at(1), "interval %d", interval)
	}
	for range 8 {
		s.next()
	}
	assert.Empty(t, s.next())
	assert.Zero(t, s.Len(), "blocks that were only kept as evidence are to go with it")
}

func TestTheSizeOfALeakInWindowsComesFromTheAllocatorsMemory(t *testing.T) {
	for _, slowdown := range []float64{10, 200} {
		s := newStory()
		s.Status.Totals.Sight = leak.Rough
		var leaked float64
		for range 30 {
			id, site := s.newBlock(at(1))
			s.Presume(id, site, leak.Amount{Bytes: 10 * 10000, Blocks: 10})
			s.grow(slowdown*10*10000, 10)
			leaked = s.next()[at(1)]
		}
		assert.InEpsilon(t, s.Status.Totals.Memory.Used, leaked, 0.1, "windows slow it %v times", slowdown)
	}
}

func TestABlockThatIsReplacedByLargerOnesIsALeak(t *testing.T) {
	for _, freesFirst := range []bool{true, false} {
		s := newStory()
		size := uint64(1 << 20)
		last := s.allocate(at(1), size)
		for interval := 1; interval <= 20; interval++ {
			old := last
			size += 1 << 20
			if freesFirst {
				s.free(old)
			}
			last = s.allocate(at(1), size)
			if !freesFirst {
				s.free(old)
			}
			if leaked := s.next(); interval >= verdictBy {
				require.InDelta(t, size, leaked[at(1)], 0, "interval %d, frees first: %v", interval, freesFirst)
			}
		}
	}
}

func TestABufferThatFollowsTheLargestRequestIsNoLeak(t *testing.T) {
	s, random := newStory(), rand.New(rand.NewPCG(1, 1))
	size := uint64(1 << 20)
	last := s.allocate(at(1), size)
	for interval := range 200 {
		for range 10 {
			if wanted := random.Uint64N(8 << 20); wanted > size {
				s.free(last)
				size, last = wanted, s.allocate(at(1), wanted)
			}
		}
		require.Empty(t, s.next(), "interval %d", interval)
	}
}

func TestALeakOverManyStacksIsReportedOnceUnderWhatTheyShare(t *testing.T) {
	s, random := newStory(), rand.New(rand.NewPCG(1, 1))
	const leaf, main = 1, 2
	for interval := 1; interval <= 40; interval++ {
		for range 20 {
			s.allocate(at(leaf, 100+random.Uint64N(64), 200+random.Uint64N(64), main), 1000)
		}
		if leaked := s.next(); interval >= verdictBy {
			require.Len(t, leaked, 1, "interval %d", interval)
			require.InEpsilon(t, 20000*(interval-2), leaked[stack.Shared([]stack.Stack{at(leaf, 100, main), at(leaf, 101, main)})], 0.3)
		}
	}
}

func TestAStrayStackDoesNotCostASpreadLeakItsOuterFrames(t *testing.T) {
	s, random := newStory(), rand.New(rand.NewPCG(1, 1))
	const leaf, leaker, other, main = 1, 2, 3, 4
	var leaked map[stack.Stack]float64
	for range 20 {
		for range 20 {
			s.allocate(at(leaf, 100+random.Uint64N(64), leaker, main), 1000)
		}
		s.allocate(at(leaf, other, main), 1000)
		leaked = s.next()
	}
	assert.Len(t, leaked, 1)
	assert.Contains(t, leaked, stack.Shared([]stack.Stack{at(leaf, 100, leaker, main), at(leaf, 101, leaker, main)}))
}

func TestALeakByTheClockIsFoundThoughWindowsOverweighIt(t *testing.T) {
	s := newStory()
	s.Status.Totals.Sight, s.Status.Totals.Overweight = leak.Estimated, 60
	for interval := 1; interval <= 40; interval++ {
		id, site := s.newBlock(at(1))
		s.Presume(id, site, leak.Amount{Bytes: 50 * 1e6, Blocks: 50 * 100})
		s.grow(1e6, 50*100)
		if leaked := s.next(); interval >= 2*verdictBy {
			require.InEpsilon(t, s.Status.Totals.Memory.Used, leaked[at(1)], 0.2, "interval %d", interval)
		}
	}
}

func TestWhatGoHasYetToCollectAddsToALeakButMakesNone(t *testing.T) {
	s := newStory()
	s.Status.Totals.Late = false
	site := s.Site([]byte(at(1)), stack.Thread{})
	count := func(inUse, since float64) float64 {
		s.SetCount(site, Count{InUse: leak.Amount{Bytes: inUse, Blocks: inUse}, LikelyKept: leak.Amount{Bytes: since}}, s.now)
		return s.next()[at(1)]
	}
	for i := range 10 {
		require.Zero(t, count(1000, 1000*float64(i)))
	}
	for i := range verdictBy {
		count(20000+1000*float64(i), 0)
	}
	count(30000, 5000)
	count(30000, 6000)
	assert.InDelta(t, 35000, count(30000, 7000), 0)
}

func TestAWrapperOfTheAllocatorIsNotBlamedForOneOfItsCallers(t *testing.T) {
	s := newStory()
	const wrapper, leaker = 1, 2
	var leaked map[stack.Stack]float64
	for interval := range uint64(30) {
		for caller := range uint64(20) {
			s.free(s.allocate(at(wrapper, 100+caller), 100000))
		}
		s.allocate(at(wrapper, 100+interval), 100) // A table that is made once.
		s.allocate(at(wrapper, leaker), 10000)
		leaked = s.next()
	}
	assert.Equal(t, map[stack.Stack]float64{at(wrapper, leaker): 29 * 10000}, leaked)
}

func TestOtherGrowthDoesNotTurnAFullCacheIntoALeak(t *testing.T) {
	s := newStory()
	for interval := range 50 {
		for range 100 {
			s.allocate(at(1), 8000)
			// The entry that it replaces is from before the probes.
			s.grow(-8000, -1)
			s.Status.Totals.UnknownFrees++
		}
		s.grow(1e6, 0) // A pool is touched for the first time.
		require.Empty(t, s.next(), "interval %d", interval)
	}
	assert.Positive(t, s.Outlook().Withheld)
}

func TestAHeapIsFlatOnlyWhileNeitherItNorAStackGrows(t *testing.T) {
	s := newStory()
	s.next()
	assert.False(t, s.Outlook().IsFlat, "too little is known yet")
	for range verdictBy {
		s.free(s.allocate(at(1), 1000))
		s.next()
	}
	assert.True(t, s.Outlook().IsFlat)
	for range 4 {
		s.allocate(at(1), 1000)
		s.next()
	}
	assert.False(t, s.Outlook().IsFlat)
}

func TestTheTimeToAVerdictCountsDownToIt(t *testing.T) {
	s := newStory()
	var waits []time.Duration
	for {
		s.allocate(at(1), 1e6)
		if len(s.next()) > 0 {
			break
		}
		waits = append(waits, s.timeToVerdict().Round(time.Second))
	}
	assert.Equal(t, []time.Duration{2 * time.Second, time.Second}, waits[len(waits)-2:])
	assert.Zero(t, s.timeToVerdict())
}
