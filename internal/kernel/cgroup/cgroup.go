// Package cgroup reads how much memory a cgroup, of version 1 or 2, or the host has in use and may use.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// ErrHidden is for a cgroup that none of the collector's mounts shows.
var ErrHidden = errors.New("its memory cgroup is not mounted where the collector runs")

// noLimit and more is how version 1 writes "max".
const noLimit = 1 << 60

// Group is a memory cgroup. Its zero value is the host.
type Group struct {
	directory string
	version1  bool
}

// IsHost reports whether the group is the whole host.
func (g Group) IsHost() bool { return g.directory == "" }

// Of returns the groups that a process's memory counts towards, the innermost first and the host last.
func Of(pid int) ([]Group, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	memberships, err := p.Cgroups()
	if err != nil {
		return nil, err
	}
	mounts, err := procfs.GetMounts()
	if err != nil {
		return nil, err
	}
	return find(memberships, mounts)
}

func find(memberships []procfs.Cgroup, mounts []*procfs.MountInfo) ([]Group, error) {
	i := slices.IndexFunc(memberships, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, "memory") })
	version1 := i >= 0
	if !version1 {
		i = slices.IndexFunc(memberships, func(c procfs.Cgroup) bool { return c.HierarchyID == 0 })
	}
	if i < 0 {
		return []Group{{}}, nil
	}
	for _, mount := range slices.Backward(mounts) {
		_, hasMemory := mount.SuperOptions["memory"]
		if version1 && (mount.FSType != "cgroup" || !hasMemory) || !version1 && mount.FSType != "cgroup2" {
			continue
		}
		within, found := strings.CutPrefix(memberships[i].Path+"/", strings.TrimSuffix(mount.Root, "/")+"/")
		if found && !strings.Contains("/"+within, "/../") {
			return lineage(mount.MountPoint, path.Clean("/"+within), version1), nil
		}
	}
	return nil, ErrHidden
}

// lineage leaves out the cgroups that keep no figures of their own: the root, and those for
// which the memory controller is not on.
func lineage(top, within string, version1 bool) (groups []Group) {
	for ; ; within = path.Dir(within) {
		g := Group{path.Join(top, within), version1}
		if version1 && !g.has("release_agent") || g.has("memory.max") {
			groups = append(groups, g)
		}
		if within == "/" {
			return append(groups, Group{})
		}
	}
}

func (g Group) has(file string) bool {
	_, err := os.Stat(path.Join(g.directory, file))
	return !errors.Is(err, fs.ErrNotExist)
}

// Usage is in bytes.
type Usage struct {
	// Used is what cannot be reclaimed, with what is swapped out. Limit is how far that
	// can go before the kernel kills a process, or 0 if the group has no limit of its own.
	Used, Limit int64
	// Tmpfs and Kernel lie outside the address spaces of processes, unless they map those files.
	Tmpfs, Kernel int64
	// freeSwap is set for the host.
	freeSwap int64
}

// ReadHost returns the usage of the host.
func ReadHost() (Usage, error) {
	info, err := readFigures("/proc/meminfo")
	if err != nil {
		return Usage{}, err
	}
	bytes := func(key string) int64 { return info[key+":"] << 10 }
	limit := bytes("MemTotal") + bytes("SwapTotal")
	return Usage{
		Used: limit - bytes("MemAvailable") - bytes("SwapFree"), Limit: limit,
		Tmpfs: bytes("Shmem"), Kernel: bytes("SUnreclaim") + bytes("KernelStack") + bytes("PageTables"), freeSwap: bytes("SwapFree"),
	}, nil
}

// Read returns the usage of the group and all beneath it. host is from ReadHost.
func (g Group) Read(host Usage) (Usage, error) {
	if g.IsHost() {
		return host, nil
	}
	stat, err := readFigures(path.Join(g.directory, "memory.stat"))
	if err != nil {
		return Usage{}, err
	}
	var u Usage
	if g.version1 {
		// Its kernel memory has the caches of names and inodes in it, so it is not counted as used.
		swapped := stat["total_swap"]
		u = Usage{Used: stat["total_rss"] + stat["total_shmem"] + swapped, Tmpfs: stat["total_shmem"], Kernel: g.number("memory.kmem.usage_in_bytes", 0)}
		if limit := g.number("memory.limit_in_bytes", noLimit); limit < noLimit {
			u.Limit = min(limit+swapped+host.freeSwap, g.number("memory.memsw.limit_in_bytes", math.MaxInt64))
		}
		return u, nil
	}
	// The sum "kernel" is there from Linux 5.18.
	parts := stat["slab_unreclaimable"] + stat["kernel_stack"] + stat["pagetables"] + stat["percpu"]
	u = Usage{Tmpfs: stat["shmem"], Kernel: max(parts, stat["kernel"]-stat["slab_reclaimable"]) + stat["sock"]}
	u.Used = stat["anon"] + u.Tmpfs + u.Kernel
	if limit := g.number("memory.max", noLimit); limit < noLimit {
		swapped := g.number("memory.swap.current", 0)
		u.Used += swapped
		u.Limit = limit + min(swapped+host.freeSwap, g.number("memory.swap.max", noLimit))
	}
	return u, nil
}

// number returns what a file holds, or otherwise if it is missing or says "max".
func (g Group) number(file string, otherwise int64) int64 {
	content, _ := os.ReadFile(path.Join(g.directory, file))
	n, err := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	if err != nil {
		return otherwise
	}
	return n
}

// readFigures reads a file whose lines begin with a key and a number.
func readFigures(file string) (map[string]int64, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read how much memory is in use: %w", err)
	}
	figures := map[string]int64{}
	for line := range strings.Lines(string(content)) {
		if fields := strings.Fields(line); len(fields) >= 2 {
			figures[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return figures, nil
}
