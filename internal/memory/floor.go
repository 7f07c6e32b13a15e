package memory

import (
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// maxLevels bounds a floor. Beyond it, a rise shows late.
const maxLevels = 64

// floor follows the least that a stack has had in use lately. A runtime's table has no
// ages, so that stands for its old objects. The zero value has held nothing.
type floor struct {
	// levels rise in both time and bytes. Each says that at least so much has been
	// in use at every reading since its time.
	levels []level
	last   leak.Amount
}

type level struct {
	since  kernel.Time
	amount leak.Amount
}

// observe takes in a reading. It returns the least in use over minAge, and the
// same over minAge or the last interval, whichever is shorter.
func (f *floor) observe(now kernel.Time, inUse leak.Amount, minAge time.Duration) (old, settled leak.Amount) {
	if i := slices.IndexFunc(f.levels, func(l level) bool { return l.amount.Bytes >= inUse.Bytes }); i >= 0 {
		f.levels = f.levels[:i+1]
		f.levels[i].amount = inUse
	} else if len(f.levels) < maxLevels {
		f.levels = append(f.levels, level{now, inUse})
	}
	for len(f.levels) > 1 && now.Sub(f.levels[1].since) >= minAge {
		f.levels = f.levels[1:]
	}
	if now.Sub(f.levels[0].since) >= minAge {
		old = f.levels[0].amount
	}
	settled = inUse
	if f.last.Bytes < inUse.Bytes && old.Bytes < inUse.Bytes {
		settled = f.last
	}
	f.last = inUse
	return old, settled
}
