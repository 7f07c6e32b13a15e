package profile

import "time"

// Bucket i of Call.Durations holds the calls that took from 2^(FirstBucket+i) seconds
// to twice that. The first and the last also hold those beyond them.
const (
	FirstBucket = -26
	Buckets     = 40
)

// The groups of calls.
const (
	GroupSyscalls  = "syscalls"
	GroupVFS       = "vfs"
	GroupExt4      = "ext4"
	GroupPageCache = "page_cache"
	GroupLibc      = "libc"
	GroupMPI       = "mpi"
	// GroupFunctions is that of the user's own patterns.
	GroupFunctions = "functions"
)

// CallGroups returns those that can be asked for by name.
func CallGroups() []string {
	return []string{GroupSyscalls, GroupVFS, GroupExt4, GroupPageCache, GroupLibc, GroupMPI}
}

// Call is the calls of one function by one process or thread, since counting began.
type Call struct {
	CallSeries
	Count, Errors, Bytes int64
	// HasErrors and HasBytes say whether the function's result tells of these.
	HasErrors, HasBytes bool
	// Time, Durations, Errors and Bytes are of the calls whose end was seen.
	Time      time.Duration
	Durations [Buckets]uint64
}

// CallSeries tells the calls of one process apart.
type CallSeries struct {
	Group, Function string
	// ThreadID is 0 for the whole process.
	ThreadID int
}

// Timed returns how many calls have a duration.
func (c *Call) Timed() (count uint64) {
	for _, calls := range c.Durations {
		count += calls
	}
	return count
}

// Add adds the figures of other calls of the same function.
func (c *Call) Add(other *Call) {
	c.Count, c.Errors, c.Bytes, c.Time = c.Count+other.Count, c.Errors+other.Errors, c.Bytes+other.Bytes, c.Time+other.Time
	for i, calls := range &other.Durations {
		c.Durations[i] += calls
	}
}

// MergeCalls adds up the calls that have the same series, in place.
func MergeCalls(calls []Call) []Call {
	merged, index := calls[:0], map[CallSeries]int{}
	for i := range calls {
		if at, ok := index[calls[i].CallSeries]; ok {
			merged[at].Add(&calls[i])
		} else {
			index[calls[i].CallSeries], merged = len(merged), append(merged, calls[i])
		}
	}
	return merged
}
