package window

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

func TestFingerprintsAllowOnlyWhatContainersDo(t *testing.T) {
	const pointer, other, payload = 0x5555_0000_1000, 0x7f00_0000_2000, 0x9e3779b97f4a7c15
	type words = [fingerprintWords]uint64
	for name, c := range map[string]struct {
		was, is words
		same    bool
	}{
		"untouched":             {words{payload, 7}, words{payload, 7}, true},
		"never written":         {words{}, words{}, true},
		"relinked":              {words{pointer, payload}, words{other, payload}, true},
		"linked":                {words{0, payload}, words{other, payload}, true},
		"recoloured":            {words{1, pointer, 0, 0, 42}, words{0, other, pointer, 0, 42}, true},
		"link over the payload": {words{payload, payload}, words{pointer, payload}, false},
		"glibc's mangled link":  {words{pointer, payload}, words{other ^ 0x555500001, payload}, false},
		"same type, another id": {words{pointer, 41, payload}, words{pointer, 44, payload}, false},
		"nothing left to tell":  {words{pointer, pointer}, words{other, other}, false},
	} {
		was, is := fingerprint{words: c.was}, fingerprint{words: c.is}
		assert.Equal(t, c.same, was.sameBlock(&is), name)
	}
}

// process is memory of which only first words and glibc's headers are set.
type process struct {
	*Estimator
	heap   *memory.Heap
	memory map[uint64]uint64
	now    kernel.Time
}

// newHeap returns a heap in which every live block counts as leaked.
func newHeap() *memory.Heap {
	return memory.NewHeaps(memory.Options{Leak: config.Leak{Enabled: true}, StackLimit: stack.NewLimit(1 << 20)}).Open(nil, memory.Spec{})
}

func newProcess() *process {
	heap := newHeap()
	p := &process{Estimator: NewEstimator(NewSurvivors(heap), config.ShortLived{}, 0, 0), heap: heap, memory: map[uint64]uint64{}}
	p.HasHeaders = true
	return p
}

func (p *process) allocate(site string, address, content uint64) {
	p.now++
	p.memory[address-8], p.memory[address] = 0x21, content
	p.memory[address+0x18] |= previousInUse
	p.Allocate(memory.BlockID{Address: address, Born: p.now}, 24, p.heap.Site([]byte(site), stack.Thread{}))
}

func (p *process) read(readings []Reading) []Reading {
	Read(readings, func(addresses []uint64, buffers [][]byte) (ok []bool) {
		for i, buffer := range buffers {
			for at := 0; at < len(buffer); at += 8 {
				binary.NativeEndian.PutUint64(buffer[at:], p.memory[addresses[i]+uint64(at)])
			}
			ok = append(ok, true)
		}
		return ok
	})
	return readings
}

// cheap is a window whose probes cost little: a tenth of a second of the program's own time.
var cheap = Period{CPU: 110 * time.Millisecond, Spent: 10 * time.Millisecond}

func (p *process) endWindow(whole bool) { p.Close(cheap, p.read(p.Fresh(cheap)), whole) }

func (p *process) report(cpu time.Duration, sampleType string) map[string]int64 {
	p.Check(p.read(p.ToCheck(true)), p.now, false)
	p.Scale(cpu, p.now)
	last := p.heap.EndInterval(p.now)
	sums := map[string]int64{}
	for _, site := range last.Sites {
		value := map[string]float64{"alloc_objects": site.Allocated.Blocks, "leak_objects": site.Leaked.Blocks, "leak_space": site.Leaked.Bytes,
			"short_lived_objects": site.ShortLived.Blocks}[sampleType]
		if rounded := int64(math.Round(value)); rounded > 0 {
			sums[string(site.Stack)] += rounded
		}
	}
	return sums
}

func TestBlocksSurviveUnlessTheyAreFreedOrReplaced(t *testing.T) {
	p := newProcess()
	for i, site := range []string{"kept", "flag", "free", "used", "size", "same", "overwritten"} {
		p.allocate(site, 0x1000*uint64(i+1), 77)
	}
	p.Free(0x3000, p.now, p.now, nil)
	p.Free(0x1000, 0, p.now, nil) // It began before the block was there.
	p.endWindow(true)
	p.memory[0x2000-8] ^= 1
	p.memory[0x4000] = 99
	p.memory[0x5000-8] = 0x41
	p.memory[0x7000], p.memory[0x7008] = 99, 99
	p.allocate("same", 0x6000, 77)
	p.endWindow(true)
	p.allocate("lost", 0x8000, 77)
	p.endWindow(false)
	assert.Equal(t, map[string]int64{"kept": 1, "flag": 1, "used": 1, "same": 1}, p.report(0, "leak_objects"))
}

func TestOtherContentsMeanAnotherBlockWhereBlocksComeAndGo(t *testing.T) {
	p := newProcess()
	p.allocate("request", 0x1000, 77)
	p.allocate("request", 0x2000, 77)
	p.Free(0x2000, p.now, p.now, nil)
	p.endWindow(true)
	p.memory[0x1000] = 99
	assert.Empty(t, p.report(0, "leak_objects"))
}

func TestWindowsOfASleepingProcessStandForTheTimeBetweenThem(t *testing.T) {
	p := newProcess()
	for i := range uint64(10) {
		p.allocate("leak", 0x1000*(i+1), 77)
	}
	// Probes take nearly all of its CPU time, so that says nothing.
	asleep := Period{Length: 100 * time.Millisecond, CPU: 2 * time.Millisecond, Spent: 2 * time.Millisecond}
	p.Close(asleep, p.read(p.Fresh(asleep)), true)
	p.now = kernel.Time(5 * time.Second)
	assert.InEpsilon(t, 500, p.report(0, "leak_objects")["leak"], 0.02)
}

func TestWindowsStandForTheCPUTimeBetweenThem(t *testing.T) {
	p := newProcess()
	for i := range uint64(40) {
		p.allocate([]string{"rare", "most", "most", "most"}[i%4], 0x1000+32*i, 1)
	}
	p.endWindow(true)
	assert.Equal(t, map[string]int64{"rare": 500, "most": 1500}, p.report(5*time.Second, "alloc_objects"))
}

func TestWindowsAreRarerWhereTheyWouldDelayManyRequests(t *testing.T) {
	for slowdown, want := range map[float64]float64{1.05: 1, 1.5: 4, 3: 4, 5: 2, 30: 1} {
		p := newProcess()
		require.EqualValues(t, 1, p.Restraint(false))
		const own = 100 * time.Millisecond
		period := Period{CPU: time.Duration(slowdown * float64(own)), ReferenceHits: minHits}
		period.Spent = period.CPU - own
		p.rate.addWindow(1000, period, true)
		p.AddReferenceOnly(Period{CPU: own, ReferenceHits: minHits})
		assert.InDelta(t, want, p.Restraint(false), 0.01, "slowed %v times", slowdown)
		assert.EqualValues(t, maxRestraint, p.Restraint(true), "a flat heap needs the fewest")
	}
	assert.EqualValues(t, 1, newProcess().Restraint(true), "a first estimate is not held up")
}

func TestABlockThatWasReadBeforeItWasFilledIsNotShortLived(t *testing.T) {
	p := newProcess()
	for i := range uint64(39) {
		p.allocate("brief", 0x1000+32*i, 1)
	}
	p.allocate("preempted", 0x9000, 1)
	p.endWindow(true)
	for address := range p.blocks {
		p.memory[address] = 0x9e3779b97f4a7c15
	}
	p.Check(p.read(p.ToCheck(false)), p.now, true)
	assert.Equal(t, map[string]int64{"brief": 1950}, p.report(5*time.Second, "short_lived_objects"))
}

func TestSurvivorsStandForTheWindowsThatLeftNone(t *testing.T) {
	p, address := newProcess(), uint64(0x1000)
	window := func(whole bool) {
		for range 40 {
			address += 32
			p.allocate("leak", address, address+1)
		}
		p.endWindow(whole)
	}
	// Everything leaks, at 400 blocks a second.
	window(false)
	assert.Empty(t, p.report(5*time.Second, "leak_objects"))
	window(true)
	window(false)
	assert.Equal(t, map[string]int64{"leak": 4000}, p.report(10*time.Second, "leak_objects"))
}

func TestThinningKeepsAStacksBytes(t *testing.T) {
	p := newProcess()
	const rounds, perRound = 12, 1500
	var leaked int64
	for round := range uint64(rounds) {
		for i := range uint64(perRound) {
			p.allocate("leak", 0x1000+32*(round*perRound+i), 5)
		}
		p.endWindow(true)
		leaked = p.report(time.Duration(round+1)*time.Second, "leak_space")["leak"]
		require.LessOrEqual(t, len(p.blocks), 2*maxSurvivors)
	}
	assert.EqualValues(t, rounds*10*perRound*24, leaked)
	assert.Zero(t, p.Dropped)
}

func TestAReferenceGivesTheRateThatSubtractionCannot(t *testing.T) {
	// 8 million allocations a second, and a trap that takes 1.6 µs but is charged as 1.5.
	const perSecond, trap, charged = 8e6, 1600 * time.Nanosecond, 1500 * time.Nanosecond
	period := func(allocations, traps, hits int) Period {
		own := time.Duration(float64(allocations) / perSecond * float64(time.Second))
		return Period{CPU: own + time.Duration(traps)*trap, Spent: time.Duration(traps) * charged, ReferenceHits: uint64(hits)}
	}
	run := func(inWindow, alone Period) (r rate) {
		for range 30 {
			r.addWindow(600, inWindow, true)
			r.alone.add(float64(alone.ReferenceHits), alone)
		}
		return r
	}

	var without rate
	for range 30 {
		without.addWindow(600, period(600, 1800, 0), false)
	}
	_, ok := without.estimate()
	assert.False(t, ok)

	rare := run(period(600, 1806, 6), period(100000, 1000, 1000))
	estimate, ok := rare.estimate()
	require.True(t, ok)
	assert.InEpsilon(t, perSecond, estimate, 0.02)
	assert.False(t, rare.referenceFails())

	hot := run(period(600, 2100, 300), period(2000, 1000, 1000))
	assert.True(t, hot.referenceFails())
	timer := run(period(600, 1803, 3), period(100000, 12, 12))
	assert.True(t, timer.referenceFails(), "it runs each millisecond, however slow the program is")
}

func TestTheRarestSteadyCallIsTriedFirstAndAgainWhenAllHaveFailed(t *testing.T) {
	heap := newHeap()
	at := func(address uint64) *memory.Site {
		return heap.Site([]byte(stack.Of(stack.Call{Object: 1, Address: address})), stack.Thread{})
	}
	var p references
	var tried []uint64
	for window := 0; len(tried) < 4; window++ {
		require.Less(t, window, 20)
		allocations := map[*memory.Site]int{at(10): 500, at(20): 5, at(30): 20}
		if window == 0 {
			allocations[at(40)] = 1
		}
		p.survey(allocations)
		if p.chosen() {
			tried = append(tried, p.current.Address)
			p.reject()
		}
	}
	assert.Equal(t, []uint64{20, 30, 10, 20}, tried)
}
