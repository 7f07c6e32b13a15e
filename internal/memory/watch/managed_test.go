package watch

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

func TestAV8HeapThatIsLargerThanItsProcessIsNone(t *testing.T) {
	var m managed
	for reading := range int64(10) {
		m.observe(runtimes.Heaps{V8: map[uint64]int64{0x1000: 5 << 20, 0x2000: 7<<40 + reading<<40}}, (10+reading)<<20, 60<<20)
	}
	var f probe.Figures
	m.report(&f, true)
	assert.Equal(t, profile.Metrics{{Name: profile.ManagedKept, Part: profile.V8Old, Int: 5 << 20}}, f.Metrics)
	assert.Empty(t, f.Profiles)
}
