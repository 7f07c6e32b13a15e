package window

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// Survivors are read again and again. Above maxSurvivors in one process they are
	// merged, and above twice that dropped.
	maxSurvivors = 4096
	// A block that is younger than leastAdopted when the probes come off is most likely in use for a moment.
	leastAdopted = 100 * time.Millisecond
)

// Survivors is the blocks of a heap that are presumed live: those that windows have left, and those
// that were traced when the probes came off. It outlives any change between the two. It is not safe for concurrent use.
type Survivors struct {
	// HasHeaders says that the word before each new block is glibc's.
	HasHeaders bool
	// Dropped counts the blocks for which there was no room.
	Dropped int64

	heap   *memory.Heap
	random *rand.Rand
	// An address that is allocated again ends the block before, so one that always gets the same bytes counts once.
	blocks map[uint64]*block
}

type block struct {
	id   memory.BlockID
	size uint64
	site *memory.Site
	// weight is how many blocks it stands for, and 0 until that is known. A rough one is only a lower bound.
	weight float64
	rough  bool
	// print is nil until it has been read. checked is set once it has been read again.
	print   *fingerprint
	checked bool
	// inOpenWindow is set while its free would be seen.
	inOpenWindow, hasHeader bool
	// isNewest marks the last block of a window. Its thread may have been preempted
	// before it filled the block, so other contents do not show that it was freed.
	isNewest bool
}

func (b *block) amount(weight float64) leak.Amount {
	return leak.Amount{Bytes: weight * float64(b.size), Blocks: weight}
}

// NewSurvivors returns an empty set.
func NewSurvivors(heap *memory.Heap) *Survivors {
	return &Survivors{heap: heap, random: rand.New(rand.NewPCG(1, 1)), blocks: map[uint64]*block{}}
}

// Len returns how many blocks it has.
func (s *Survivors) Len() int { return len(s.blocks) }

func (s *Survivors) add(made *block) {
	s.EndAt(made.id.Address, made.id.Born)
	made.hasHeader, s.blocks[made.id.Address] = s.HasHeaders, made
	s.setWeight(made, made.weight)
}

// Adopt takes over the traced blocks of the heap, whose frees are no longer seen.
func (s *Survivors) Adopt(now kernel.Time) {
	for id := range s.heap.Traced() {
		if site, amount := s.heap.Find(id); now.Sub(id.Born) >= leastAdopted {
			s.add(&block{id: id, size: memory.SizeOf(amount), site: site, weight: amount.Blocks})
		} else {
			s.heap.Untrack(id)
		}
	}
	for before := 0; len(s.blocks) > maxSurvivors && len(s.blocks) != before; {
		before = len(s.blocks)
		s.merge()
	}
	s.dropLightest()
}

// Clear forgets all blocks.
func (s *Survivors) Clear() {
	for _, b := range s.blocks {
		s.forget(b)
	}
}

// EndAt ends the block at an address, if there is one, because that has been freed or allocated again.
func (s *Survivors) EndAt(address uint64, at kernel.Time) {
	if b := s.blocks[address]; b != nil && b.id.Born <= at {
		// For each such end that a window sees, as many go unseen as the block stands for.
		b.site.NoteEnds(max(0, b.weight-1))
		s.retire(b, at)
	}
}

func (s *Survivors) isLive(b *block) bool { return s.blocks[b.id.Address] == b }

func (s *Survivors) retire(b *block, at kernel.Time) {
	delete(s.blocks, b.id.Address)
	s.heap.Retire(b.id, at)
}

func (s *Survivors) forget(b *block) {
	if s.isLive(b) {
		delete(s.blocks, b.id.Address)
		s.heap.Untrack(b.id)
	}
}

func (s *Survivors) setWeight(of *block, weight float64) {
	of.weight = weight
	s.heap.Presume(of.id, of.site, of.amount(weight))
}

// ToCheck returns the blocks that have not been read twice yet, or all.
func (s *Survivors) ToCheck(all bool) (readings []Reading) {
	for _, kept := range s.blocks {
		if !kept.inOpenWindow && (all || !kept.checked) {
			readings = append(readings, readingOf(kept))
		}
	}
	return readings
}

// Check drops the blocks that have been freed or reused. If young is set, those of the last window also
// count as short-lived.
func (s *Survivors) Check(readings []Reading, now kernel.Time, young bool) {
	for i := range readings {
		r, b := &readings[i], readings[i].block
		seen := r.fingerprint()
		switch fate := r.fate(&seen); {
		case !s.isLive(b):
		// Where blocks are known to come and go, other contents mean another block.
		case fate == gone, fate == written && (young || !b.site.KeepsMostBlocks()):
			if young && b.weight == 0 && !b.isNewest {
				b.site.Observe(profile.ShortLived, b.amount(1))
			}
			s.retire(b, now)
		case b.print == nil:
			b.print = &seen
		default:
			b.checked = true
		}
	}
	if len(s.blocks) > maxSurvivors {
		s.merge()
		s.dropLightest()
	}
}

func bytesOf(b *block) float64 { return b.weight * float64(max(b.size, 1)) }

// merge lets one of two blocks of a stack stand for both, which keeps the stack's bytes as they are.
func (s *Survivors) merge() {
	bySite := map[*memory.Site][]*block{}
	for _, kept := range s.blocks {
		if kept.weight > 0 && (kept.checked || kept.print == nil) && !kept.inOpenWindow {
			bySite[kept.site] = append(bySite[kept.site], kept)
		}
	}
	for _, blocks := range bySite {
		slices.SortFunc(blocks, func(x, y *block) int { return cmp.Compare(x.id.Born, y.id.Born) })
		// Merging only light ones keeps the weights even over many rounds.
		limit := 0.0
		for _, kept := range blocks {
			limit += 3 * bytesOf(kept) / float64(len(blocks))
		}
		for i := 0; i+1 < len(blocks); i++ {
			kept, merged := blocks[i], blocks[i+1]
			both := bytesOf(kept) + bytesOf(merged)
			if both > limit {
				continue
			}
			if s.random.Float64()*both < bytesOf(merged) {
				kept, merged = merged, kept
			}
			s.forget(merged)
			s.setWeight(kept, both/float64(max(kept.size, 1)))
			kept.rough = false
			i++
		}
	}
}

// dropLightest is for heaps whose stacks have too few blocks each to merge.
func (s *Survivors) dropLightest() {
	var weighed []*block
	for _, kept := range s.blocks {
		if kept.weight > 0 {
			weighed = append(weighed, kept)
		}
	}
	if len(weighed) <= 2*maxSurvivors {
		return
	}
	slices.SortFunc(weighed, func(x, y *block) int { return cmp.Compare(bytesOf(y), bytesOf(x)) })
	for _, light := range weighed[2*maxSurvivors:] {
		s.forget(light)
		s.Dropped++
	}
}
