package stack

// entryBytes is about what the tables of a probe hold per stack, beside the stack.
const entryBytes = 256

// Budget bounds the memory that all probes spend on distinct stacks.
type Budget struct {
	limit, used int64
	refused     int64
}

// NewBudget returns a budget of the given number of bytes.
func NewBudget(bytes int64) *Budget { return &Budget{limit: bytes} }

// Used returns how many bytes are taken.
func (b *Budget) Used() int64 { return b.used }

// Refused returns how often there was no room.
func (b *Budget) Refused() int64 { return b.refused }

// Share is one table's part of a Budget.
type Share struct {
	Budget *Budget
	used   int64
}

// Take makes room for a stack of the given length. A table may hold up to three
// times what is still free, so that others always find room.
func (s *Share) Take(length int) bool {
	bytes := int64(length + entryBytes)
	if s.used+bytes > 3*(s.Budget.limit-s.Budget.used-bytes) {
		s.Budget.refused++
		return false
	}
	s.used += bytes
	s.Budget.used += bytes
	return true
}

// Release undoes one Take.
func (s *Share) Release(length int) {
	s.used -= int64(length + entryBytes)
	s.Budget.used -= int64(length + entryBytes)
}

// ReleaseAll undoes every Take.
func (s *Share) ReleaseAll() {
	s.Budget.used -= s.used
	s.used = 0
}
