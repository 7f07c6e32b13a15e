package leak

import "slices"

const (
	// A collected heap must keep leastKept more to get a verdict, and twice that if only three collections say so.
	leastKept = 8 << 20
	// maxCollections is how many are remembered.
	maxCollections = 240
	// leastPatience is how many readings a heap may stay below its largest size and still count as growing.
	leastPatience = 8
)

// Collected judges a heap that has a garbage collector, by what its collections leave. Those can be hours apart,
// so it asks for fewer rises than a stack needs. The zero value has seen none.
type Collected struct {
	collections []collection
	// largestFall is between two collections. Growth within twice that may be chance.
	largestFall int64
	// size was largest in the reading of number grewIn, and longestPause is the most readings that it has waited for that.
	size, largest                  int64
	readings, grewIn, longestPause int
	// The last collection was seen in the reading of number collectedIn, and the last that left more than any before in keptMoreIn.
	mostKept                int64
	collectedIn, keptMoreIn int
	// base is what it kept when its growth began, or 0 while it has no verdict.
	base int64
}

type collection struct {
	// kept is what it has left, and size what the heap took then.
	kept, size int64
	// isSure is false if kept may have much garbage in it.
	isSure bool
}

// Read takes the heap's size with its garbage, once in each interval.
func (c *Collected) Read(size int64) {
	c.readings++
	if c.size = size; size > c.largest+leastKept/32 {
		if c.base != 0 {
			c.longestPause = max(c.longestPause, c.readings-c.grewIn)
		}
		c.largest, c.grewIn = size, c.readings
	}
}

// Add follows Read when there has been a collection.
func (c *Collected) Add(kept int64, isSure bool) {
	c.collections = append(c.collections[max(0, len(c.collections)+1-maxCollections):], collection{kept: kept})
	c.Amend(kept, isSure)
	if c.collectedIn = c.readings; kept > c.mostKept+leastKept/32 {
		c.mostKept, c.keptMoreIn = kept, c.readings
	}
}

// Amend corrects the last collection, whose work may go on for a while.
func (c *Collected) Amend(kept int64, isSure bool) {
	n := len(c.collections)
	if n == 0 {
		return
	}
	last := &c.collections[n-1]
	if kept <= last.kept && (kept < last.kept || last.size == 0) {
		last.kept, last.size = kept, c.size
	}
	if last.isSure = isSure; n > 1 && last.kept < c.collections[n-2].kept {
		c.largestFall = max(c.largestFall, c.collections[n-2].kept-last.kept)
		// What has been freed does not have to be filled again before the heap counts as growing.
		c.largest = min(c.largest, last.size)
	}
}

// Kept returns what the last collection has left, or 0.
func (c *Collected) Kept() int64 {
	if len(c.collections) == 0 {
		return 0
	}
	return c.collections[len(c.collections)-1].kept
}

// Judge returns 0 unless the heap leaks. Else it is what it has come to keep, with an estimate for the time since the last collection.
func (c *Collected) Judge() (leaked int64) {
	base := c.startOfRise()
	// Collections that come at uneven times do not end a verdict, as long as they keep leaving more.
	if base == 0 && c.Kept() > (c.base+c.mostKept)/2 && c.collectedIn-c.keptMoreIn < leastPatience {
		base = c.base
	}
	if base == 0 || c.readings-c.grewIn > max(leastPatience, 3*c.longestPause) {
		c.base = 0
		return 0
	}
	if c.base == 0 || base < c.base {
		c.base = base
	}
	const lately = 4
	last, before := c.collections[len(c.collections)-1], c.collections[max(0, len(c.collections)-1-lately)]
	share := min(1, float64(max(0, last.kept-before.kept))/float64(max(1, last.size-before.size)))
	// Where collections follow each other closely, most of what has been added is garbage.
	step := (last.kept - before.kept) / int64(min(lately, len(c.collections)-1))
	added := share * float64(max(0, c.size-last.size))
	if !last.isSure {
		added = min(added, float64(max(0, 2*step)))
	}
	return max(0, last.kept-c.base+int64(added))
}

// startOfRise returns what the heap kept at the start of its longest steady rise up to now, or 0.
func (c *Collected) startOfRise() int64 {
	all := c.collections
	for count := len(all); count > RisesForVerdict; count = min(count-1, count*3/4) {
		if base := c.riseOver(all[len(all)-count:], RisesForVerdict+1, leastKept); base != 0 {
			return base
		}
	}
	// V8 lets its heap get several times as large before it collects again.
	const few = 3
	if len(all) >= few && !slices.ContainsFunc(all[len(all)-few:], func(one collection) bool { return !one.isSure }) {
		last := all[len(all)-few:]
		return c.riseOver(last, few, max(2*leastKept, last[0].kept/2))
	}
	return 0
}

// riseOver divides collections into parts. The least of each must be clearly above that of the one before.
func (c *Collected) riseOver(collections []collection, parts int, least int64) (base int64) {
	floors := make([]int64, parts)
	for i, one := range collections {
		if part := i * parts / len(collections); floors[part] == 0 || one.kept < floors[part] {
			floors[part] = one.kept
		}
	}
	rise := floors[parts-1] - floors[0]
	for i := 1; i < parts; i++ {
		if floors[i]-floors[i-1] < rise/16 {
			return 0
		}
	}
	if rise < max(least, 2*c.largestFall) {
		return 0
	}
	return floors[0]
}
