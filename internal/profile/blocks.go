package profile

import "time"

// Block is a recorded block of a heap, or a mapping.
type Block struct {
	Heap          HeapKind
	Address, Size uint64
	// Time is when it was allocated or, if Freed, when it was freed.
	Time time.Time
	// Freed is only for events, and Leaked only for live blocks.
	Freed, Leaked bool
	// Stack is the allocation's, leaf first. A free has none.
	Stack []*Frame
}
