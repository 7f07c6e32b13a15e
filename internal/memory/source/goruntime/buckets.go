package goruntime

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/goheap"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/memory"
	"github.com/ebpfprof/ebpfprof/internal/memory/leak"
)

// maxFigure bounds what a target can claim for one bucket, so that sums stay in range.
const maxFigure = 1 << 45

// buckets has an entry for each of the runtime's, in the same order. The runtime keeps one
// for each stack and size of object.
type buckets []bucket

type bucket struct {
	// site is nil until the bucket has something to report.
	site *memory.Site
	// allocated and freed are the runtime's counts that have been reported.
	allocated, freed uint64
}

// baseline returns buckets of which all that has happened so far counts as reported.
func baseline(table *goheap.Profile) buckets {
	bs := make(buckets, len(table.Buckets))
	for i, now := range table.Buckets {
		bs[i] = bucket{allocated: now.Allocated, freed: now.Freed}
	}
	return bs
}

// withoutSite takes in the table's new buckets, and returns those that have something to
// report but no site yet.
func (bs *buckets) withoutSite(table *goheap.Profile, c *config.Heap) (positions []int) {
	*bs = append(*bs, make(buckets, len(table.Buckets)-len(*bs))...)
	least, most := c.Sizes()
	for i, now := range table.Buckets {
		was := &(*bs)[i]
		if least <= now.Size && now.Size <= most && was.site == nil && (now.InUse > 0 || now.Allocated > was.allocated) {
			positions = append(positions, i)
		}
	}
	return positions
}

// count returns the table's figures by site, and notes them as reported.
func (bs buckets) count(table *goheap.Profile) map[*memory.Site]memory.Count {
	counts := map[*memory.Site]memory.Count{}
	for i, now := range table.Buckets {
		was := &bs[i]
		if was.site == nil {
			continue
		}
		scale := table.Scale(now.Size)
		amount := func(samples uint64) leak.Amount {
			blocks := float64(samples) * scale
			return leak.Amount{Bytes: min(blocks*float64(now.Size), maxFigure), Blocks: min(blocks, maxFigure)}
		}
		// A read can catch the runtime moving counts between groups, so none may go back.
		allocated, freed := max(now.Allocated, was.allocated), max(now.Freed, was.freed)
		c := counts[was.site]
		c.Allocated.Add(amount(allocated - was.allocated))
		c.InUse.Add(amount(now.InUse))
		if collected := now.InUse + now.Freed; now.InUse > 0 && now.Freed <= collected/10 {
			c.LikelyKept.Add(amount(now.Allocated - min(collected, now.Allocated)).Times(float64(now.InUse) / float64(collected)))
		}
		// The ages of the freed objects are not known, so take as many to be old as could be.
		c.Turnover += amount(min(freed-was.freed, now.InUse)).Bytes * amount(1).Bytes
		c.MayBeGarbage = !table.Collected
		counts[was.site] = c
		was.allocated, was.freed = allocated, freed
	}
	return counts
}
