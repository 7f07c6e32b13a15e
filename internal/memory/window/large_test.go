package window

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

func TestLongWindowsKeepTheLargeBlocksThatGlibcSaysAreInUse(t *testing.T) {
	const size, chunk = 2000, 2016
	p := newProcess()
	l := NewLarge(p.Survivors, 0)
	window := Period{Began: kernel.Time(3 * time.Second), Length: time.Second}
	p.now = window.Began
	allocate := func(site string, address, size, chunk uint64) {
		p.now++
		p.memory[address-8], p.memory[address], p.memory[address+chunk-8] = chunk|previousInUse, 77, previousInUse
		l.Allocate(memory.BlockID{Address: address, Born: p.now}, size, []byte(site), stack.Thread{})
	}
	for i, site := range []string{"kept", "freed", "merged", "reused"} {
		allocate(site, 0x10000*uint64(i+1), size, chunk)
	}
	p.memory[0x20000+chunk-8] = 0
	p.memory[0x30000-8] = 4 * chunk
	allocate("small", 0x40000+64, 24, 32)

	l.Close(window, p.read(l.Fresh(window)), true)
	assert.Equal(t, map[string]int64{"kept": 4}, p.report(0, "leak_objects"), "one second stands for four")
}

func TestSpansTellEveryOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var s spans
		var taken [300]bool
		for range 20 {
			start := random.Uint64N(280)
			end, overlaps := start+1+random.Uint64N(15), false
			for i := start; i < end; i++ {
				overlaps, taken[i] = overlaps || taken[i], true
			}
			require.Equal(t, overlaps, s.add(start, end), "%d to %d in %v", start, end, s)
		}
	}
}
