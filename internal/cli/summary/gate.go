package summary

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/profile/advice"
)

// The exit statuses of --fail-on-leak, beside 0.
const (
	StatusLeaks      = 3
	StatusCannotTell = 4
)

// Gate says whether the leaks of all processes together exceed a limit, and why. The status is 0 only if it is known that they do not.
func Gate(found []report.Process, limit int64) (status int, why string) {
	var leaked, unaccounted int64
	var doubt, growing string
	if len(found) == 0 {
		doubt = "the recording has no memory figures"
	}
	for i := range found {
		p := &found[i]
		bytes, whyNot := counted(p)
		leaked += bytes
		if whyNot != "" {
			doubt = cmp.Or(doubt, p.Name+": "+whyNot)
		} else if p.Metrics.End() != profile.EndExit && advice.Grows(p.Metrics) && p.GrowthBytes != nil && *p.GrowthBytes > bytes {
			unaccounted += *p.GrowthBytes - bytes
			growing = cmp.Or(growing, fmt.Sprintf("%s still grows, by %s so far, and not all of that has a leak verdict", p.Name, size(*p.GrowthBytes)))
		}
	}
	switch {
	case leaked > limit:
		return StatusLeaks, fmt.Sprintf("%s has leaked, which is more than %s", size(leaked), size(limit))
	case doubt != "":
		return StatusCannotTell, "could not tell: " + doubt
	case leaked+unaccounted > limit:
		return StatusCannotTell, "could not tell: " + growing
	}
	return 0, fmt.Sprintf("%s has leaked, which is within %s", size(leaked), size(limit))
}

// counted returns what counts as leaked, and why there may be more. What a program can still reach at its exit is no leak.
func counted(p *report.Process) (bytes int64, whyNot string) {
	switch end := p.Metrics.End(); {
	case end == profile.EndExit && p.LostBytes != nil:
		return *p.LostBytes, ""
	case end == profile.EndExit:
		isNotLost := func(l report.Leak) bool { return l.Evidence != string(profile.Lost) }
		return sumOf(slices.DeleteFunc(slices.Clone(p.Leaks), isNotLost)), "it exited without a whole scan of its heap"
	case end == profile.EndOOMKill:
		whyNot = "it was killed for lack of memory"
	case p.Regions == nil:
		whyNot = "its growth was not recorded"
	case p.BytesPerSecond == nil:
		whyNot = "it was watched too briefly"
	}
	return sumOf(p.Leaks), whyNot
}
