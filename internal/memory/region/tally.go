package region

import "slices"

// tally adds up private memory by how sure the count is.
type tally struct {
	// sure is counted page by page, and so is doubtful, which may be the zero page.
	sure, doubtful Sizes
	// estimated is of the areas that were too large to read whole, and sampled is their size.
	estimated, sampled Sizes
}

func (t *tally) add(kind Kind, p *pages, piece Span) {
	counted := p.bytesIn(p.counted, piece)
	if p.stride > 1 {
		t.estimated[kind] += counted
		t.sampled[kind] += piece.size()
		return
	}
	doubtful := p.bytesIn(p.doubtful, piece)
	t.sure[kind] += counted - doubtful
	t.doubtful[kind] += doubtful
}

// fit returns sizes that add up to the kernel's own count, within its noise.
func (t *tally) fit(total, noise int64) Sizes {
	sizes := t.sure
	doubtful := t.doubtful
	if left := total - sizes.Total(); doubtful.Total() > left+noise {
		doubtful = doubtful.ScaledTo(max(0, left))
	}
	sizes.add(doubtful)

	left, shares := max(0, total-sizes.Total()), t.estimated
	// A sparse area may have had no hit. That tells nothing, unless there is only one kind to choose from.
	if shares.Total() == 0 && slices.Max(t.sampled[:]) == t.sampled.Total() {
		shares = t.sampled
	}
	if shares.Total() > 0 {
		sizes.add(shares.ScaledTo(left))
	} else if left > noise {
		sizes[Other] += left
	}
	return sizes
}

func (s *Sizes) add(more Sizes) {
	for kind, bytes := range more {
		s[kind] += bytes
	}
}

// ScaledTo returns sizes in the same proportions that add up to about total.
func (s *Sizes) ScaledTo(total int64) (scaled Sizes) {
	for kind, bytes := range s {
		scaled[kind] = int64(float64(bytes) * float64(total) / float64(max(1, s.Total())))
	}
	return scaled
}
