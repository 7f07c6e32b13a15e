package process

import (
	"iter"
	"regexp"
	"strings"
)

var (
	// Runtimes name a container's cgroup ID, or RUNTIME-ID.scope under systemd.
	containerPattern = regexp.MustCompile(`(?:^|[-:])([0-9a-f]{64})(?:\.scope)?$`)
	// The systemd driver writes a pod's uid with underscores. A static pod's
	// uid is a hash without separators.
	podPattern = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?:\.slice|$)`)
)

// cgroupPaths yields the path of each line of a /proc/PID/cgroup file.
func cgroupPaths(file string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for line := range strings.Lines(file) {
			fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
			if len(fields) == 3 && !yield(fields[2]) {
				return
			}
		}
	}
}

// containerOf finds the innermost container and pod in a /proc/PID/cgroup file.
func containerOf(file string) (containerID, podUID string) {
	for path := range cgroupPaths(file) {
		for name := range strings.SplitSeq(path, "/") {
			if m := podPattern.FindStringSubmatch(name); m != nil {
				podUID = strings.ReplaceAll(m[1], "_", "-")
			}
			// conmon's cgroup is named after the container that it watches.
			if m := containerPattern.FindStringSubmatch(name); m != nil && !strings.Contains(name, "conmon-") {
				containerID = m[1]
			}
		}
		if containerID != "" {
			break
		}
	}
	return containerID, podUID
}
