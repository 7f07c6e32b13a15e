package process

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// In a cgroup namespace of its own, the collector is shown every cgroup's path from its own, as in /../../pod2/abc.
// Rules are written with the host's paths.

// namespaceRoot returns the host's path of the cgroup at which the collector's namespace begins. It returns "" if that is the
// host's root, or if the host's cgroups cannot be seen through the first process.
func namespaceRoot() string {
	mounts, _ := procfs.GetProcMounts(1)
	own := string(procDirectory(os.Getpid()).read("cgroup").content)
	for _, m := range mounts {
		if _, ownPath, ok := strings.Cut(own, "0::"); ok && m.FSType == "cgroup2" && strings.HasPrefix(m.Root, "/..") {
			return findRoot("/proc/1/root"+m.MountPoint, strings.Count(m.Root, "/.."), strings.TrimSpace(ownPath), os.Getpid())
		}
	}
	return ""
}

// findRoot returns the cgroup of the given depth that has a process at a path beneath it.
func findRoot(mountPoint string, depth int, beneath string, pid int) string {
	candidates, _ := filepath.Glob(mountPoint + strings.Repeat("/*", depth))
	for _, group := range candidates {
		if members, err := os.ReadFile(path.Join(group, beneath, "cgroup.procs")); err == nil && slices.Contains(strings.Fields(string(members)), strconv.Itoa(pid)) {
			return strings.TrimPrefix(group, mountPoint)
		}
	}
	return ""
}

// withHostPaths rewrites a /proc/PID/cgroup file. Where the root is not known, a path only loses the steps that lead up.
func withHostPaths(file, root string) string {
	if root == "" && !strings.Contains(file, ":/..") {
		return file
	}
	var lines strings.Builder
	for line := range strings.Lines(file) {
		hierarchy, groups, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":/")
		if hierarchy == "0:" {
			groups = root + "/" + groups
		}
		lines.WriteString(hierarchy + ":" + path.Join("/", groups) + "\n")
	}
	return lines.String()
}
