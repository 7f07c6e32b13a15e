package walk

import "math/bits"

// sizeClasses has the size of each class, or the largest number from the first that would not fit.
type sizeClasses [256]uint64

// newSizeClasses has four classes for each doubling. The smallest are multiples of the quantum, and 8.
func newSizeClasses(quantum uint64) *sizeClasses {
	var classes sizeClasses
	size := uint64(8)
	for i := range classes {
		classes[i] = size
		switch {
		case size > 1<<60:
			classes[i] = 1<<64 - 1
		case size < quantum:
			size = quantum
		default:
			size += max(quantum, 1<<(bits.Len64(size)-1)/4)
		}
	}
	return &classes
}

// chooseSizeClasses finds the quantum that the library was built with, which is 8 in redis's own. A slab is
// the fewest pages that its blocks fill exactly.
func chooseSizeClasses(extents []jemallocExtent, page uint64) (best *sizeClasses) {
	most := -1
	for _, quantum := range []uint64{16, 8} {
		classes, fitting := newSizeClasses(quantum), 0
		for i := range extents {
			size, whole := classes[extents[i].class], extents[i].End-extents[i].Start
			if extents[i].isSlab() && whole == size>>min(bits.TrailingZeros64(size), bits.TrailingZeros64(page))*page {
				fitting++
			}
		}
		if fitting > most {
			best, most = classes, fitting
		}
	}
	return best
}

// takeClassesFromFlags finds where this release has the class: where it agrees with the tree's for most extents.
func takeClassesFromFlags(extents []jemallocExtent) {
	best, most := 0, -1
	// These are of 5.3, of 5.1 and 5.2, and of 5.0.
	for _, shift := range []int{20, 18, 17} {
		agree := 0
		for i := range extents {
			if uint8(extents[i].flags>>shift) == extents[i].class {
				agree++
			}
		}
		if agree > most {
			best, most = shift, agree
		}
	}
	for i := range extents {
		extents[i].class = uint8(extents[i].flags >> best)
	}
}
