package stack

import (
	"iter"
	"maps"
)

// Tally adds up a value per stack and thread, for one process and interval.
type Tally struct {
	share  Share
	stacks map[Stack]Stack
	values map[Place]float64
}

// Place is where a sample was taken.
type Place struct {
	Stack  Stack
	Thread Thread
}

// NewTally returns an empty tally whose stacks count against the limit b.
func NewTally(b *Limit) *Tally { return &Tally{share: Share{Limit: b}} }

// Add charges value to a stack that Resolve returned.
func (t *Tally) Add(stack []byte, thread Thread, value float64) {
	if t.values == nil {
		t.stacks, t.values = map[Stack]Stack{}, map[Place]float64{}
	}
	kept, known := t.stacks[Stack(stack)]
	place := Place{kept, thread}
	if _, seen := t.values[place]; !seen {
		switch {
		case !t.share.Take(len(stack)):
			place = Place{Stack: Overflow}
		case !known:
			place.Stack = Stack(stack)
			t.stacks[place.Stack] = place.Stack
		}
	}
	t.values[place] += value
}

// Flush yields the sums, and leaves the tally empty.
func (t *Tally) Flush() iter.Seq2[Place, float64] {
	values := t.values
	t.stacks, t.values = nil, nil
	t.share.ReleaseAll()
	return maps.All(values)
}
