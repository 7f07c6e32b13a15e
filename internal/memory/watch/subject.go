package watch

import (
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/memory/growth"
	"github.com/ebpfprof/ebpfprof/internal/memory/mappings"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// largeBytes is the size from which a process is reported whether or not it grows.
	largeBytes = 128 << 20
	// Growth must come to this much to count, or to the counters' noise if that is more. For an included
	// process the bar stays low on a large host too, since a false alarm there costs little.
	leastGrowth, mostIncludedNoise = 1 << 20, 4 << 20
	// Threads and descriptors must grow by this many to count.
	leastThreads, leastDescriptors = 8, 16
)

// subject is one selected process. It needs the event lock.
type subject struct {
	process  *process.Process
	readings int
	now      counts
	// history is nil until the first reading. Most processes end before that.
	history *history
	// The trends of memory, threads and descriptors.
	trend, threads, descriptors growth.Trend
	// detail is nil unless the process is reported. Once it is, it stays so.
	detail *detail
}

type history struct{ bytes, threads, descriptors growth.Series }

func (s *subject) noise() int64 {
	if s.process.Included() {
		return min(max(leastGrowth, counterNoise()), mostIncludedNoise)
	}
	return max(leastGrowth, counterNoise())
}

func (s *subject) observe(at kernel.Time, c counts) {
	if s.history == nil {
		s.history = &history{}
	}
	s.readings++
	s.now = c
	h := s.history
	h.bytes.Add(at, c.bytes())
	h.threads.Add(at, c.threads)
	h.descriptors.Add(at, c.descriptors)
	s.trend, s.threads, s.descriptors = h.bytes.Trend(s.noise()), h.threads.Trend(leastThreads), h.descriptors.Trend(leastDescriptors)
}

func (s *subject) isLarge() bool { return s.now.bytes() >= largeBytes }

func (s *subject) growsAtAll() bool {
	return s.trend.Growing || s.threads.Growing || s.descriptors.Growing
}

// detail is what is kept of a process that is reported.
type detail struct {
	// layout was read when the counters said layoutAt, in the reading of number layoutIn. Until
	// one has been read, layoutIn is 0 and all private memory is Other.
	layout   region.Layout
	layoutAt counts
	layoutIn int
	// triedIn is the reading of the last attempt, and failures how many in a row gave no whole layout.
	triedIn, failures int
	// first is what change is counted from. rounds counts the readings since, with that one.
	first  region.Sizes
	rounds int

	// fills has the kinds that can be of a fixed size, and room those of them that are filling.
	fills map[region.Kind]*fill
	room  map[region.Kind]int64
	// shares has the kinds of descriptor, as of when there were sharesAt of them.
	shares   map[string]float64
	sharesAt int64
	// fewest has the lowest count of each kind so far.
	fewest  map[string]float64
	outlook outlook

	// mappings is nil unless they are followed. They are until the reading of number followUntil.
	mappings           *mappings.Target
	followUntil        int
	hasLeakingMappings bool
	// mapsMore is set if the mappings that can have a stack were larger at the last reading than
	// before. mappedBytes is their size. A heap that grows within its arenas needs no stacks.
	mapsMore    bool
	mappedBytes int64

	// fillsBlocks is set if large blocks have gained resident bytes since the last reading. Page
	// faults are sampled until the reading of number faultsUntil.
	fillsBlocks bool
	faultsUntil int
	heapMemory
	managed managed

	// heldAtFirst is what each region's stacks held at the first reading, or the least since.
	heldAtFirst map[profile.Region]float64
	// growingSince is 0 unless something grows. advised is set once that has been logged.
	growingSince kernel.Time
	advised      bool
}

// fill is what tells a kind of memory that is filling from one that grows.
type fill struct {
	resident, size growth.Series
	// enlargements counts the readings at which its size was above all before, which was largest.
	enlargements int
	largest      int64
}

// observe takes in a reading, and returns the rate at which it is filling, or 0.
func (f *fill) observe(at kernel.Time, resident, size, noise int64, isFirst bool) float64 {
	f.resident.Add(at, resident)
	f.size.Add(at, size)
	if size > f.largest+leastGrowth && !isFirst {
		f.enlargements++
	}
	f.largest = max(f.largest, size)
	// A pool is mapped once. What is enlarged again is a container, and will be once more.
	if t := f.resident.Trend(noise); t.Growing && f.size.IsSteady(leastGrowth) && f.enlargements <= 1 {
		return t.Rate
	}
	return 0
}

func newDetail(c counts) *detail {
	d := &detail{layoutAt: c, heldAtFirst: map[profile.Region]float64{}, fills: map[region.Kind]*fill{
		region.LargeBlocks: {}, region.Mapped: {}, region.Shared: {}, region.Data: {},
	}}
	d.layout.Resident[region.Other], d.layout.Resident[region.Shared] = c.private, c.shared
	d.first = d.layout.Resident
	return d
}

// regions returns the last layout, brought up to date by the counters. What has been added
// since it was read cannot be placed.
func (d *detail) regions(now counts) region.Sizes {
	sizes := d.layout.Resident
	shared := max(0, sizes[region.Shared]+now.shared-d.layoutAt.shared)
	sizes[region.Shared] = 0
	if added := now.private - d.layoutAt.private; added >= 0 {
		sizes[region.Other] += added
	} else {
		sizes = sizes.ScaledTo(max(0, sizes.Total()+added))
	}
	sizes[region.Shared] = shared
	return sizes
}

func (d *detail) change(now counts) region.Sizes {
	change := d.regions(now)
	for kind, bytes := range d.first {
		change[kind] -= bytes
	}
	return change
}

// endRound follows a reading and the layout that went with it.
func (s *subject) endRound(at kernel.Time, ps *pools) {
	d := s.detail
	if d == nil {
		return
	}
	d.rounds++
	mapped := mappings.WithCreators(&d.layout.Size)
	d.mapsMore, d.mappedBytes = d.rounds > 1 && mapped > d.mappedBytes, mapped
	d.measureHeap(s.now)
	d.room = map[region.Kind]int64{}
	var filling float64
	var room int64
	change := d.change(s.now)
	for kind, f := range d.fills {
		rate := f.observe(at, d.layout.Resident[kind], d.layout.Size[kind], s.noise(), d.rounds == 1)
		// Large blocks share their region with arenas, whose growth they must not excuse.
		if rate == 0 || float64(change[kind]) < 0.9*regionsOf(change)[kind.Region()] {
			continue
		}
		d.room[kind] = max(0, d.layout.Size[kind]-d.layout.Resident[kind])
		// A large block may be a container's, which is replaced by a larger one when it is full.
		if kind != region.LargeBlocks {
			filling, room = filling+rate, room+d.room[kind]
		}
	}
	d.outlook = ps.outlook(s.now.cgroup, s.trend)
	// A region that fills stops by itself.
	if filling >= 0.9*s.trend.Rate && room < d.outlook.headroom {
		d.outlook.hasTime = false
	}
	switch {
	case !s.growsAtAll() && len(d.outlook.outside) == 0:
		d.growingSince, d.advised = 0, false
	case d.growingSince == 0:
		d.growingSince = at
	}
}

// takeShares notes the kinds of so many descriptors.
func (d *detail) takeShares(shares map[string]float64, count int64) {
	if d.fewest == nil {
		d.fewest = map[string]float64{}
		for kind, share := range shares {
			d.fewest[kind] = share * float64(count)
		}
	}
	for kind, fewest := range d.fewest {
		d.fewest[kind] = min(fewest, shares[kind]*float64(count))
	}
	d.shares, d.sharesAt = shares, count
}

// growingKind returns the kind of descriptor that has gained most.
func (d *detail) growingKind() (kind string) {
	kind, most := "other", 0.0
	for other, share := range d.shares {
		if gained := share*float64(d.sharesAt) - d.fewest[other]; gained > most {
			kind, most = other, gained
		}
	}
	return kind
}
