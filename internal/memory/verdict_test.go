package memory

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

// The simulation takes one step a second, with the receiver's default times.
const (
	interval  = 15
	minAge    = 60
	blockSize = 1000
	attachAt  = 1000
	seconds   = 1800
)

// simulation is a process whose blocks go into a heap from attachAt on.
type simulation struct {
	heap        *Heap
	random      *rand.Rand
	sampleBytes uint64
	second      int
	lastAddress uint64
}

// holder is the blocks of one stack, oldest first. Those that the heap does
// not know are zero.
type holder struct {
	*simulation
	name   string
	blocks []BlockID
}

func (s *simulation) now() kernel.Time { return kernel.Time(s.second) * kernel.Time(time.Second) }

// age is the time since the probes were attached.
func (s *simulation) age() int { return s.second - attachAt }

func (h *holder) add(count int) {
	for range count {
		var id BlockID
		if h.age() > 0 && h.random.Uint64N(h.sampleBytes) < blockSize {
			h.lastAddress++
			id = BlockID{h.lastAddress, h.now()}
			h.heap.Track(id, h.heap.Site([]byte(h.name), stack.Thread{}), Weigh(blockSize, h.sampleBytes))
		}
		h.blocks = append(h.blocks, id)
		h.heap.Status.Totals.Blocks++
	}
}

func (h *holder) dropOldest(count int) {
	for _, id := range h.blocks[:count] {
		h.heap.Free(id, h.now(), nil)
		h.heap.Status.Totals.Blocks--
		if id == (BlockID{}) {
			h.heap.Status.Totals.UnknownFrees++
		}
	}
	h.blocks = h.blocks[count:]
}

func (h *holder) dropAny(count int) {
	for range count {
		i := h.random.IntN(len(h.blocks))
		h.blocks[0], h.blocks[i] = h.blocks[i], h.blocks[0]
		h.dropOldest(1)
	}
}

func (h *holder) resize(count int) {
	h.add(max(0, count-len(h.blocks)))
	h.dropOldest(len(h.blocks) - count)
}

func when(condition bool, count int) int {
	if condition {
		return count
	}
	return 0
}

// pattern is what a stack does each second, and the ages at which it may not, and
// must, be called a leak. The verdict may change once between them.
type pattern struct {
	name string
	step func(h *holder)
	// It must be a leak from leakFrom to leakUntil, and none from cleanFrom on.
	leakFrom, leakUntil, cleanFrom int
}

func leaks(name string, from int, step func(*holder)) pattern {
	return pattern{name, step, from, seconds, seconds + 1}
}

func clean(name string, step func(*holder)) pattern { return pattern{name: name, step: step} }

// inTime is when a steady leak must have its verdict.
const inTime = minAge + 5*interval

var (
	steadyLeak = leaks("steady leak", inTime, func(h *holder) { h.add(20) })
	fifoCache  = clean("full FIFO cache that turns over slowly", func(h *holder) {
		h.add(when(h.second == 0, 100000) + 100)
		h.dropOldest(100)
	})
	randomCache = clean("full cache with random replacement", func(h *holder) {
		h.add(when(h.second == 0, 100000) + 100)
		h.dropAny(100)
	})
	queue = clean("queue that rises and falls", func(h *holder) {
		h.resize(when(h.age() > 0, int(2000*math.Abs(math.Sin(float64(h.age())*math.Pi/180)))))
	})
	table = clean("table filled once", func(h *holder) { h.add(when(h.age() == 20, 5000)) })
)

func patterns() [][]pattern {
	return [][]pattern{
		{steadyLeak},
		{leaks("leak that starts later", 307+inTime, func(h *holder) { h.add(when(h.age() >= 307, 20)) })},
		{leaks("leak that slows down", inTime, func(h *holder) { h.add(10 + 5000/(100+max(h.age(), 0))) })},
		{leaks("leak in short bursts", 4*200+minAge+interval, func(h *holder) { h.add(when(h.age()%200 == 199, 500)) })},
		{leaks("leak in bursts at random", 900, func(h *holder) { h.add(when(h.random.IntN(30) == 0, 200)) })},
		{leaks("leak among blocks that are freed", inTime, func(h *holder) {
			h.add(120)
			slices.Reverse(h.blocks[len(h.blocks)-120:])
			kept := h.blocks[:len(h.blocks)-100]
			h.blocks = h.blocks[len(kept):]
			h.dropOldest(100)
			h.blocks = kept
		})},
		{{"leak that stops", func(h *holder) { h.add(when(h.age() < 400, 20)) }, inTime, 400, 400 + minAge + 10*interval}},
		{{"growth that is given back", func(h *holder) { h.resize(when(h.age() > 0 && h.age() < 400, 20*h.age())) }, inTime, 399, 400 + interval}},
		{{"cache that takes long to reach its bound", func(h *holder) {
			h.add(when(h.age() > 0, 20))
			h.dropAny(max(0, len(h.blocks)-8000))
		}, inTime, 400, 400 + minAge + 14*interval}},
		{table},
		{clean("table filled over a minute", func(h *holder) { h.add(when(h.age() > 7 && h.age() < 67, 100)) })},
		{clean("cache that fills at once and turns over", func(h *holder) {
			h.add(when(h.age() == 1, 3000) + when(h.age() > 0, 10))
			h.dropAny(when(h.age() > 0, 10))
		})},
		{clean("table that is rebuilt now and then", func(h *holder) {
			if h.age()%170 == 5 {
				h.resize(0)
				h.resize(3000 + h.random.IntN(100))
			}
		})},
		{clean("requests that all end young", func(h *holder) {
			h.add(50)
			h.dropOldest(max(0, len(h.blocks)-1000))
		})},
		{queue},
		{fifoCache},
		{randomCache},
		{steadyLeak, fifoCache, table},
	}
}

// run returns, for each pattern, its verdict at the end of each interval.
func run(together []pattern, sampleBytes, seed uint64) [][]bool {
	s := &simulation{
		heap:        openHeap(config.Leak{Enabled: true, MinAge: minAge * config.Duration(time.Second), RequireGrowth: true}),
		random:      rand.New(rand.NewPCG(seed, 1)),
		sampleBytes: sampleBytes,
	}
	s.heap.Status.Totals = leak.Totals{Late: true, Counted: true, Exact: sampleBytes == 1}
	verdicts := make([][]bool, len(together))
	var holders []*holder
	for _, p := range together {
		holders = append(holders, &holder{simulation: s, name: p.name})
	}
	for ; s.age() <= seconds; s.second++ {
		for i, p := range together {
			p.step(holders[i])
		}
		if s.age() <= 0 || s.age()%interval != 0 {
			continue
		}
		figures := endInterval(s.heap, s.now())
		for i, p := range together {
			verdicts[i] = append(verdicts[i], values(figures, "leak_space")[p.name] > 0)
		}
	}
	return verdicts
}

func values(f *probe.Figures, sampleType string) map[string]int64 {
	byStack := map[string]int64{}
	for _, p := range f.Profiles {
		for _, v := range p.Values {
			if p.Type.Name == sampleType {
				byStack[string(v.Stack)] += v.Value
			}
		}
	}
	return byStack
}

func TestGrowthPatternsGetTheirKnownVerdicts(t *testing.T) {
	for _, together := range patterns() {
		// Every block, and then one in ten.
		for seed, sampleBytes := range []uint64{1, 10 * blockSize, 10 * blockSize, 10 * blockSize} {
			for i, verdicts := range run(together, sampleBytes, uint64(seed)) {
				p := together[i]
				context := fmt.Sprintf("%s (1 of %d), sample_bytes %d, seed %d", p.name, len(together), sampleBytes, seed)
				var wrong []int
				for n, leaking := range verdicts {
					age := (n + 1) * interval
					if leaking && age >= p.cleanFrom || !leaking && age >= p.leakFrom && age <= p.leakUntil {
						wrong = append(wrong, age)
					}
				}
				assert.Empty(t, wrong, "wrong at these seconds: %s", context)
				assert.LessOrEqual(t, len(slices.Compact(verdicts)), 3, "flickers: %s", context)
			}
		}
	}
}
