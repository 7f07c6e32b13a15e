package mappings

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const mebibyte = 1 << 20

func blockAt(start, size uint64, resident int64) region.Block {
	return region.Block{Span: region.Span{Start: start * mebibyte, End: (start + size) * mebibyte}, Resident: resident * mebibyte}
}

// read passes a reading on, after the given stacks have each touched a page of every block, a gap apart.
func (c *containers) read(gap time.Duration, touching []stack.Stack, blocks ...region.Block) holding {
	for i, s := range touching {
		for _, b := range blocks {
			c.addFault(fault{kernel.Time(0).Add(time.Duration(i) * gap), b.Start, s})
		}
	}
	c.observe(blocks)
	return c.held()[Owner{"fills", region.LargeBlocks}]
}

var filling = []stack.Stack{"copies", "fills", "fills"}

func TestAContainerKeepsItsFillerWhenItMoves(t *testing.T) {
	var c containers
	first := c.read(time.Second, filling, blockAt(100, 16, 2))
	assert.InDelta(t, 2*mebibyte, first.bytes, 0)
	assert.True(t, first.excused, "so far it may be a buffer of fixed size")
	c.read(0, nil, blockAt(100, 16, 15))

	assert.InDelta(t, 15*mebibyte, c.read(0, nil).bytes, 0, "it moved during this reading")
	moved := c.read(0, []stack.Stack{"copies"}, blockAt(200, 32, 17))
	assert.InDelta(t, 17*mebibyte, moved.bytes, 0)
	assert.False(t, moved.excused)

	c.read(0, nil)
	assert.Zero(t, c.read(0, nil).bytes, "it has been freed")
}

func TestAPoolWithSeveralChunksIsOneContainer(t *testing.T) {
	var c containers
	c.read(time.Second, filling, blockAt(100, 16, 2))
	both := c.read(time.Second, filling, blockAt(100, 16, 16), blockAt(200, 32, 1))
	assert.InDelta(t, 17*mebibyte, both.bytes, 0)
	assert.False(t, both.excused)
}

func TestABlockThatIsFilledAtOnceHasNoFiller(t *testing.T) {
	var c containers
	c.read(time.Millisecond, filling, blockAt(100, 16, 16))
	assert.Empty(t, c.held())
}
