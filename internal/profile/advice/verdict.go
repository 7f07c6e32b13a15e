package advice

import (
	"fmt"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// WhyNoVerdict says why no stack of a process has a leak verdict. It is empty if one has, or if leaks were not looked for.
func WhyNoVerdict(m profile.Metrics) string {
	_, hasLeaks := m.Sum(profile.HeapLeaked)
	_, hasRate := m.Sum(profile.MemoryGrowth)
	wait, waits := m.Sum(profile.HeapTimeToVerdict)
	withheld, _ := m.Sum(profile.HeapWithheld)
	switch region := growsMost(m); {
	case hasLeak(m), !hasLeaks && m.HeapSource() == "":
		return ""
	case waits && m.End() != "":
		return "there were not enough samples yet. It would have taken about " + roughly(wait) + " more"
	case waits:
		return "there are not enough samples yet. At this rate that takes about " + roughly(wait) + " more"
	case withheld > 0:
		return fmt.Sprintf("some stacks hold more and more old blocks, %s so far, but the heap does not grow to match. "+
			"They are likely to be replacing blocks from before the probes, as a full cache does", Bytes(withheld))
	case !hasRate:
		return "it has been watched too briefly"
	case !Grows(m):
		return "it is not growing"
	case region == profile.RegionMalloc || region == profile.RegionManaged:
		return fmt.Sprintf("no stack's blocks keep growing, so the growth of the %s region is elsewhere", region)
	default:
		return fmt.Sprintf("the growth is elsewhere, in the %s region", region)
	}
}

// growsMost returns the region that has grown most.
func growsMost(m profile.Metrics) profile.Region {
	region, most := profile.RegionOther, 0.0
	for _, other := range profile.Regions() {
		if change, _ := m.Part(profile.MemoryChange, string(other)); change > most {
			region, most = other, change
		}
	}
	return region
}
