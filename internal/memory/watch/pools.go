package watch

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cgroup"
	"github.com/ebpfprof/ebpfprof/internal/memory/growth"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// leastOutside is by how much a cgroup's memory must grow to count.
	leastOutside = 4 << 20
	// maxAlarms bounds the cgroups that are looked at between intervals.
	maxAlarms = 16
)

// pool is the memory that some processes have together: a cgroup's, or the host's.
type pool struct {
	usage               cgroup.Usage
	used, tmpfs, kernel growth.Series
}

// pools has those of the selected processes.
type pools struct {
	// lineages has the groups that each cgroup counts towards, by its id. It is nil for one that cannot be seen.
	lineages map[uint64][]cgroup.Group
	byGroup  map[cgroup.Group]*pool
}

func newPools() pools {
	return pools{lineages: map[uint64][]cgroup.Group{}, byGroup: map[cgroup.Group]*pool{}}
}

// read takes a reading of each pool. members has a pid in each cgroup. Unless onlyNew, the other cgroups are forgotten.
func (ps *pools) read(members map[uint64]int, onlyNew bool) error {
	if !onlyNew {
		maps.DeleteFunc(ps.lineages, func(id uint64, _ []cgroup.Group) bool { return members[id] == 0 })
	}
	wanted := map[cgroup.Group]bool{}
	for id, pid := range members {
		if _, known := ps.lineages[id]; !known {
			// Any other error is from a process that has just ended.
			if groups, err := cgroup.Of(pid); err == nil || errors.Is(err, cgroup.ErrHidden) {
				ps.lineages[id] = groups
			}
		}
		for _, g := range ps.lineages[id] {
			wanted[g] = true
		}
	}
	if !onlyNew {
		maps.DeleteFunc(ps.byGroup, func(g cgroup.Group, _ *pool) bool { return !wanted[g] })
	}
	host, err := cgroup.ReadHost()
	if err != nil {
		return err
	}
	for g := range wanted {
		if !onlyNew || ps.byGroup[g] == nil {
			ps.readOne(g, host)
		}
	}
	return nil
}

func (ps *pools) readOne(g cgroup.Group, host cgroup.Usage) {
	usage, err := g.Read(host)
	if err != nil {
		delete(ps.byGroup, g) // It has been removed.
		return
	}
	if ps.byGroup[g] == nil {
		ps.byGroup[g] = &pool{}
	}
	p, now := ps.byGroup[g], kernel.Now()
	p.usage = usage
	p.used.Add(now, usage.Used)
	p.tmpfs.Add(now, usage.Tmpfs)
	p.kernel.Add(now, usage.Kernel)
}

// outlook is what its pools mean for a process.
type outlook struct {
	// seconds is the time until the first of them is full, if hasTime. headroom is the least that one has left.
	seconds  float64
	hasTime  bool
	headroom int64
	// outside has the metrics of what grows in its own cgroup, outside the address spaces.
	outside []profile.Metric
}

// outlook gives no time if a limit may be hidden, since the host's would then be too hopeful.
func (ps *pools) outlook(id uint64, own growth.Trend) outlook {
	o := outlook{seconds: math.Inf(1), headroom: math.MaxInt64, outside: ps.outside(id)}
	for _, g := range ps.lineages[id] {
		p := ps.byGroup[g]
		if p == nil || p.usage.Limit == 0 || !own.Growing {
			continue
		}
		// Other processes may be filling it too.
		rate, left := own.Rate, max(0, p.usage.Limit-p.usage.Used)
		if all := p.used.Trend(leastOutside); all.Growing {
			rate = max(rate, all.Rate)
		}
		o.seconds, o.hasTime, o.headroom = min(o.seconds, float64(left)/rate), true, min(o.headroom, left)
	}
	return o
}

func (ps *pools) outside(id uint64) (metrics []profile.Metric) {
	if len(ps.lineages[id]) == 0 || ps.byGroup[ps.lineages[id][0]] == nil {
		return nil
	}
	p := ps.byGroup[ps.lineages[id][0]]
	add := func(use string, series *growth.Series, bytes int64) {
		if t := series.Trend(leastOutside); t.Growing {
			metrics = append(metrics, profile.Metric{Name: profile.CgroupMemory, Part: use, Int: bytes}, profile.Metric{Name: profile.CgroupGrowth, Part: use, Float: t.Rate})
		}
	}
	add(profile.UseTmpfs, &p.tmpfs, p.usage.Tmpfs)
	add(profile.UseKernel, &p.kernel, p.usage.Kernel)
	return metrics
}

// growsOutside is false for the host, whose memory says little of any one process.
func (ps *pools) growsOutside(id uint64) bool {
	return len(ps.outside(id)) > 0 && !ps.lineages[id][0].IsHost()
}

// nearestLimits returns the pools with the least room, of the processes that are included or grow.
func (ps *pools) nearestLimits(subjects map[bpf.SharedProcessId]*subject) []cgroup.Group {
	left := map[cgroup.Group]int64{}
	for _, s := range subjects {
		if s.detail == nil || !s.process.Included() && !s.trend.Growing {
			continue
		}
		for _, g := range ps.lineages[s.now.cgroup] {
			if p := ps.byGroup[g]; p != nil && p.usage.Limit > 0 {
				left[g] = p.usage.Limit - p.usage.Used
			}
		}
	}
	groups := slices.SortedFunc(maps.Keys(left), func(a, b cgroup.Group) int { return cmp.Compare(left[a], left[b]) })
	return groups[:min(len(groups), maxAlarms)]
}
