package stack

// entryBytes is about what the tables of a probe hold per stack, beside the stack.
const entryBytes = 256

// Limit bounds the memory that all probes spend on distinct stacks.
type Limit struct {
	bytes, used int64
	refused     int64
}

// NewLimit returns a limit of the given number of bytes.
func NewLimit(bytes int64) *Limit { return &Limit{bytes: bytes} }

// Used returns how many bytes are taken.
func (l *Limit) Used() int64 { return l.used }

// Refused returns how often there was no room.
func (l *Limit) Refused() int64 { return l.refused }

// Share is one table's part of a Limit.
type Share struct {
	Limit *Limit
	used  int64
}

// Take makes room for a stack of the given length. A table may hold up to three
// times what is still free, so that others always find room.
func (s *Share) Take(length int) bool {
	bytes := int64(length + entryBytes)
	if s.used+bytes > 3*(s.Limit.bytes-s.Limit.used-bytes) {
		s.Limit.refused++
		return false
	}
	s.used += bytes
	s.Limit.used += bytes
	return true
}

// Release undoes one Take.
func (s *Share) Release(length int) {
	s.used -= int64(length + entryBytes)
	s.Limit.used -= int64(length + entryBytes)
}

// ReleaseAll undoes every Take.
func (s *Share) ReleaseAll() {
	s.Limit.used -= s.used
	s.used = 0
}
