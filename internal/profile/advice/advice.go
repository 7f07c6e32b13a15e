// Package advice puts a process's memory metrics into words: how it grows, and what to try next.
// The collector's log and the tool's reports both use it, so they say the same.
package advice

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// leastGrowth is worth a word while it goes on, and leastPastGrowth once it has stopped.
	leastGrowth     = 1 << 20
	leastPastGrowth = 16 << 20
	// leastRate is in bytes a second. Below it, a process is not said to grow.
	leastRate = 1 << 10
)

// Bytes returns a size for people to read.
func Bytes(bytes float64) string { return humanize.IBytes(uint64(math.Abs(bytes))) }

// Change is Bytes with a sign.
func Change(bytes float64) string {
	if bytes < 0 {
		return "-" + Bytes(bytes)
	}
	return "+" + Bytes(bytes)
}

// Grows reports whether the process is growing, or was when it ended.
func Grows(m profile.Metrics) bool {
	rate, _ := m.Sum(profile.MemoryGrowth)
	_, limited := m.Sum(profile.MemoryTimeToLimit)
	return rate >= leastRate || limited
}

// Summary says in one line how large a process is and how it grows.
func Summary(m profile.Metrics) string {
	resident, known := m.Sum(profile.MemoryResident)
	if !known {
		return "memory not known, as the process ended before it was read"
	}
	parts := []string{Bytes(resident) + " resident"}
	if change, known := m.Sum(profile.MemoryChange); known {
		parts = append(parts, Change(change)+" while watched")
	}
	switch rate, known := m.Sum(profile.MemoryGrowth); {
	case !known && m.End() != "":
	case !known:
		parts = append(parts, "rate not known before the third interval")
	case Grows(m):
		parts = append(parts, "growing by "+Bytes(rate)+"/s")
	default:
		parts = append(parts, "not growing now")
	}
	switch seconds, known := m.Sum(profile.MemoryTimeToLimit); {
	case m.End() != "" || !Grows(m):
	case known:
		parts = append(parts, "out of memory in about "+roughly(seconds))
	default:
		parts = append(parts, "time to its limit not known ("+WhyNoTimeToLimit(m)+")")
	}
	return strings.Join(parts, ", ")
}

// WhyNoTimeToLimit is for a process that grows, and has none.
func WhyNoTimeToLimit(m profile.Metrics) string {
	if _, filling := m.Sum(profile.MemoryRoom); filling {
		return "what grows is a region that will be full first"
	}
	return "it has grown too little so far, or its cgroup is not mounted where the collector runs"
}

// IsTooBrief reports whether a process has grown, but has been watched for too few intervals to tell more.
func IsTooBrief(m profile.Metrics) bool {
	change, _ := m.Sum(profile.MemoryChange)
	_, hasRate := m.Sum(profile.MemoryGrowth)
	return change >= leastGrowth && !hasRate && !hasLeak(m)
}

func roughly(seconds float64) string {
	const longest = 100 * humanize.Year
	var origin time.Time
	later := origin.Add(time.Duration(max(1, min(seconds, longest.Seconds()/4)) * float64(time.Second)))
	return strings.TrimSpace(humanize.RelTime(origin, later, "", ""))
}

// For returns what someone should know of a process, and try next. It is empty if all is well.
func For(m profile.Metrics) (advice []string) {
	if m.End() == profile.EndOOMKill {
		advice = append(advice, "The kernel killed it for lack of memory (OOM kill).")
	}
	if IsTooBrief(m) {
		advice = append(advice, "It grew, but was watched too briefly for a rate or a leak verdict. Record for longer, or with a shorter --interval.")
	}
	advice = append(append(advice, forManaged(m)...), forRegions(m)...)
	return append(advice, forOutside(m)...)
}

func forRegions(m profile.Metrics) (advice []string) {
	total, _ := m.Sum(profile.MemoryChange)
	// A process that is killed may have had too few readings for a rate.
	if total < leastGrowth || total < leastPastGrowth && !Grows(m) && m.End() != profile.EndOOMKill {
		return nil
	}
	for _, region := range profile.Regions() {
		change, _ := m.Part(profile.MemoryChange, string(region))
		explained, _ := m.Part(profile.MemoryExplained, string(region))
		room, filling := m.Part(profile.MemoryRoom, string(region))
		grew := fmt.Sprintf("The %s region grew by %s", region, Bytes(change))
		switch {
		case change < total/4, (region == profile.RegionManaged || region == profile.RegionShared && explained > 0) && len(forManaged(m)) > 0:
		case filling && region == profile.RegionMalloc && hasLeak(m):
		case filling && region == profile.RegionMalloc:
			advice = append(advice, fmt.Sprintf("%s, within large blocks that are filling and have room for %s more. A buffer of fixed size stops there. "+
				"A list or vector is then replaced by a larger one, and goes on growing.", grew, Bytes(room)))
		case filling:
			advice = append(advice, fmt.Sprintf("%s, and is filling: its mappings keep their size, and their pages are touched for the first time. "+
				"Unless they are enlarged, that is no leak, and ends after at most %s more.", grew, Bytes(room)))
		case change-explained >= total/4 && explained >= change/10:
			advice = append(advice, fmt.Sprintf("%s, of which stacks account for %s. %s", grew, Bytes(explained), nextStep(m, region)))
		case change-explained >= total/4:
			advice = append(advice, fmt.Sprintf("%s, which no stack accounts for. %s", grew, nextStep(m, region)))
		case Grows(m) && !hasLeak(m):
			advice = append(advice, fmt.Sprintf("%s. No stack has a leak verdict so far, but %s shows which stacks hold that memory.", grew, holdersOf(region)))
		}
	}
	return advice
}

func hasLeak(m profile.Metrics) bool {
	leaked, _ := m.Sum(profile.HeapLeaked)
	return leaked > 0
}

func holdersOf(region profile.Region) string {
	if region == profile.RegionMalloc || region == profile.RegionManaged {
		return profile.HeapUser.Space(profile.InUse).Name
	}
	return profile.Resident().Name
}

func nextStep(m profile.Metrics, region profile.Region) string {
	_, hasHeap := m.Part(profile.HeapInUse, string(profile.HeapUser))
	_, hasMappings := m.Part(profile.HeapLeaked, string(profile.HeapMmap))
	_, hasMoreThreads := m.Sum(profile.ThreadGrowth)
	creators := "ebpfprof record --leaks --pid PID shows the stacks that make new mappings."
	if hasMappings {
		creators = "Mappings that are made from now on get their stacks in resident_space."
	}
	switch {
	case region == profile.RegionMalloc && m.HeapSource() == profile.SourceWindows:
		return "The process is too busy for full tracing, so only a leak with a verdict can account for it. " +
			"Record for longer, raise --max-overhead (heap.max_overhead_percent), or preload libebpfprof.so."
	case region == profile.RegionMalloc && hasHeap:
		return "It is not in blocks that were seen to be live. It may be free space that the allocator keeps between them, which is fragmentation and no leak. " +
			"ebpfprof inspect --pid PID says how much is free. Or it is blocks from while the probes were off, which --exact avoids, or of an allocator that is not probed, which --discover (heap.discover) or --library (heap.libraries) adds."
	case region == profile.RegionMalloc && m.End() != "":
		return "It has ended. Record its next run with ebpfprof record --leaks, and for longer if this one was probed already."
	case region == profile.RegionMalloc:
		return "Its allocator is not probed: run ebpfprof record --leaks --pid PID, or add an include rule for it. " +
			"ebpfprof inspect --pid PID says what it holds now."
	case region == profile.RegionManaged:
		return aboutManaged(m)
	case region == profile.RegionStacks && hasMoreThreads:
		return "Threads pile up. " + creators
	case region == profile.RegionStacks:
		return "Its threads do not grow in number, so look for threads that end and are never joined or detached. " + creators
	case region == profile.RegionMapped:
		return "That is memory from mmap, by the program or by an allocator that is not recognised. " + creators
	case region == profile.RegionShared:
		return "That is shared memory, memfd or mapped files on tmpfs. " + creators
	case region == profile.RegionData:
		return "That is global variables, or private copies of a mapped file's pages. Look for a large static array."
	default:
		return "Its mappings could not be read in time, or at all: that takes CAP_DAC_READ_SEARCH. /proc/PID/smaps lists them."
	}
}

// forOutside is about what grows outside the address space.
func forOutside(m profile.Metrics) (advice []string) {
	for _, growth := range m {
		if growth.Name == profile.DescriptorGrowth {
			open, _ := m.Part(profile.Descriptors, growth.Part)
			advice = append(advice, fmt.Sprintf("Its open descriptors grow by %s, mostly of the kind %s, of which it has %.0f. "+
				"ls -l /proc/PID/fd lists them, and ebpfprof record --kernel-heap shows the stacks that open them.", perMinute(growth.Float), growth.Part, open))
		}
	}
	if rate, growing := m.Sum(profile.ThreadGrowth); growing {
		threads, _ := m.Sum(profile.Threads)
		advice = append(advice, fmt.Sprintf("Its threads grow by %s, and are now %.0f. ebpfprof record --off-cpu shows where they wait.", perMinute(rate), threads))
	}
	own, _ := m.Sum(profile.MemoryGrowth)
	change, _ := m.Sum(profile.MemoryChange)
	shared, _ := m.Part(profile.MemoryChange, string(profile.RegionShared))
	// The shared memory that the process maps is on tmpfs too.
	if rate, growing := m.Part(profile.CgroupGrowth, profile.UseTmpfs); growing && (shared < change/2 || rate > 2*own) {
		advice = append(advice, fmt.Sprintf("Outside the process, its cgroup's files on tmpfs grow by %s/s. Any process of the cgroup may be writing them, "+
			"as in /dev/shm, /run or /tmp. ebpfprof record --kernel-heap (kernel_heap.enabled) shows the stacks that write, beneath shmem_add_to_page_cache.", Bytes(rate)))
	}
	if rate, growing := m.Part(profile.CgroupGrowth, profile.UseKernel); growing && rate > own/2 {
		advice = append(advice, fmt.Sprintf("Outside the process, its cgroup's kernel memory grows by %s/s, for any of its processes. "+
			"ebpfprof record --kernel-heap (kernel_heap.enabled) shows the stacks.", Bytes(rate)))
	}
	return advice
}

func perMinute(perSecond float64) string {
	if perSecond >= 1 {
		return fmt.Sprintf("%.0f a second", perSecond)
	}
	return humanize.FtoaWithDigits(60*perSecond, 1) + " a minute"
}
