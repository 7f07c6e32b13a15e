package window

import (
	"cmp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Survivors are read again and again. Above maxSurvivors in one process they are
// merged, and above twice that dropped.
const maxSurvivors = 4096

// ToCheck returns the blocks that have not been read since their window, or all.
func (e *Estimator) ToCheck(all bool) (readings []Reading) {
	for _, kept := range e.blocks {
		if kept.print != nil && (all || !kept.checked) {
			readings = append(readings, e.reading(kept))
		}
	}
	return readings
}

// Check drops the blocks that have been freed or reused. If young is set, those also
// count as short-lived.
func (e *Estimator) Check(readings []Reading, now kernel.Time, young bool) {
	for i := range readings {
		r := &readings[i]
		seen := r.fingerprint()
		r.block.checked = true
		if r.OK && r.block.print.sameBlock(&seen) || !e.isLive(r.block) {
			continue
		}
		if young {
			r.block.site.Observe(profile.ShortLived, r.block.amount(1))
		}
		e.drop(r.block, now)
	}
	if len(e.blocks) > maxSurvivors {
		e.thin()
	}
}

// thin lets one of two blocks of a stack stand for both, which keeps the stack's
// bytes as they are. Where stacks have too few for that, the lightest blocks go.
func (e *Estimator) thin() {
	bySite := map[*memory.Site][]*block{}
	for _, kept := range e.blocks {
		if kept.checked {
			bySite[kept.site] = append(bySite[kept.site], kept)
		}
	}
	bytes := func(of *block) float64 { return of.weight * float64(max(of.size, 1)) }
	var left []*block
	for _, blocks := range bySite {
		slices.SortFunc(blocks, func(x, y *block) int { return cmp.Compare(x.id.Born, y.id.Born) })
		// Merging only light ones keeps the weights even over many rounds.
		limit := 0.0
		for _, kept := range blocks {
			limit += 3 * bytes(kept) / float64(len(blocks))
		}
		for i := 0; i < len(blocks); i++ {
			kept := blocks[i]
			if i+1 < len(blocks) && kept.weight > 0 && blocks[i+1].weight > 0 && bytes(kept)+bytes(blocks[i+1]) <= limit {
				i++
				merged := blocks[i]
				both := bytes(kept) + bytes(merged)
				if e.random.Float64()*both < bytes(merged) {
					kept, merged = merged, kept
				}
				e.drop(merged, merged.id.Born)
				e.setWeight(kept, both/float64(max(kept.size, 1)))
			}
			left = append(left, kept)
		}
	}
	if len(left) > 2*maxSurvivors {
		slices.SortFunc(left, func(x, y *block) int { return cmp.Compare(bytes(y), bytes(x)) })
		for _, light := range left[2*maxSurvivors:] {
			e.drop(light, light.id.Born)
			e.Dropped++
		}
	}
}
