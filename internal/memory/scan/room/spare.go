package room

import (
	"os"

	"github.com/ebpfprof/ebpfprof/internal/kernel/cgroup"
)

// Spare returns half of the memory that this process could still take before the host or one of its cgroups
// runs out. It is 0 if that is not known.
func Spare() int64 {
	host, err := cgroup.ReadHost()
	if err != nil {
		return 0
	}
	spare := host.Limit - host.Used
	// A cgroup that is hidden leaves only the host to go by.
	groups, _ := cgroup.Of(os.Getpid())
	for _, g := range groups {
		if use, err := g.Read(host); err == nil && use.Limit > 0 {
			spare = min(spare, use.Limit-use.Used)
		}
	}
	return max(0, spare/2)
}
