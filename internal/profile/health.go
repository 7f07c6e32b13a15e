package profile

// Health is what the profiler reports about itself. Counts are totals since it
// started, and map keys are short fixed words, never text from a target.
type Health struct {
	// Lost counts events that were dropped, by cause.
	Lost map[string]int64
	// Stacks counts the user stacks that were walked, and CopiedStacks those of
	// them that needed a copy of stack memory, by probe.
	Stacks, CopiedStacks map[string]int64
	// IncompleteStacks counts stacks that did not reach their thread's entry,
	// by reason.
	IncompleteStacks map[string]int64
	// FailedAttachments counts probes that could not be attached, by reason.
	FailedAttachments map[string]int64
	// RefusedFiles counts files that gave no names or unwind rules, by reason.
	RefusedFiles map[string]int64
	// CacheBytes is the current size of each cache.
	CacheBytes map[string]int64
	// Processes is how many processes are selected now, OpenFiles how many of
	// their files are held open, and LiveBlocks how many blocks are tracked.
	Processes, OpenFiles, LiveBlocks int64
	// Trouble is what went wrong in the last interval that an operator should
	// know of. It is nil when all is well.
	Trouble error
}

// NewHealth returns a Health whose maps can be added to.
func NewHealth() Health {
	return Health{
		Lost:              map[string]int64{},
		Stacks:            map[string]int64{},
		CopiedStacks:      map[string]int64{},
		IncompleteStacks:  map[string]int64{},
		FailedAttachments: map[string]int64{},
		RefusedFiles:      map[string]int64{},
		CacheBytes:        map[string]int64{},
	}
}

// AddCounts adds each count of from to the same key of to.
func AddCounts(to, from map[string]int64) {
	for key, count := range from {
		to[key] += count
	}
}

// LossNested is a kernel heap event that came while its own program was running.
const LossNested = "kernel_heap_nested"

// Harmful returns the losses that have occurred, but for those that need no attention.
// A call that throws never finishes, lost records of mappings are made up for from
// /proc, and no limit keeps an interrupt from landing on a program.
func (h *Health) Harmful() map[string]int64 {
	lost := map[string]int64{}
	for cause, count := range h.Lost {
		if count > 0 && cause != "unfinished_call" && cause != "mapping_records" && cause != LossNested {
			lost[cause] = count
		}
	}
	return lost
}
