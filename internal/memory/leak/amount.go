package leak

// Amount is an estimate of live blocks.
type Amount struct{ Bytes, Blocks float64 }

// Add adds other to a.
func (a *Amount) Add(other Amount) { a.Bytes, a.Blocks = a.Bytes+other.Bytes, a.Blocks+other.Blocks }

// Minus returns a less b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Bytes - b.Bytes, a.Blocks - b.Blocks} }

// Times returns a scaled by f.
func (a Amount) Times(f float64) Amount { return Amount{a.Bytes * f, a.Blocks * f} }

// LargeBlock is the size from which an allocator may give a block a mapping of its own.
const LargeBlock = 128 << 10

func (a Amount) isLarge() bool { return a.Bytes >= LargeBlock*a.Blocks }

// footprint is about what the blocks take of an allocator's memory, with headers and rounding.
func (a Amount) footprint() float64 { return a.Bytes + 8*max(0, a.Blocks) }
