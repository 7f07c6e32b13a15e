package kernel

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Capability is one that the profiler uses.
type Capability struct {
	Name, Use string
	// anyOf has a bit for it, and for each that does as well.
	anyOf uint64
}

const sysAdmin = 1 << unix.CAP_SYS_ADMIN

func essentialCapabilities() []Capability {
	return []Capability{
		{Name: "CAP_BPF", anyOf: 1<<unix.CAP_BPF | sysAdmin},
		{Name: "CAP_PERFMON", anyOf: 1<<unix.CAP_PERFMON | sysAdmin},
		{Name: "CAP_SYS_PTRACE", anyOf: 1 << unix.CAP_SYS_PTRACE},
	}
}

// CapabilityGaps returns those that this process lacks, but can run without.
func CapabilityGaps() []Capability {
	return lacking(effectiveCapabilities(), []Capability{
		{"CAP_DAC_READ_SEARCH", "other users' private files, and their OTEL_SERVICE_NAME", 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_DAC_OVERRIDE},
		{"CAP_CHECKPOINT_RESTORE", "libraries that were deleted or replaced", 1<<unix.CAP_CHECKPOINT_RESTORE | sysAdmin},
		{"CAP_SYSLOG", "the kernel's heap", 1 << unix.CAP_SYSLOG},
	})
}

// effectiveCapabilities returns all if it cannot tell, and leaves the refusal to the kernel.
func effectiveCapabilities() uint64 {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if unix.Capget(&header, &sets[0]) != nil {
		return ^uint64(0)
	}
	return uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
}

func lacking(effective uint64, wanted []Capability) (missing []Capability) {
	for _, c := range wanted {
		if effective&c.anyOf == 0 {
			missing = append(missing, c)
		}
	}
	return missing
}

func missingCapabilities(effective uint64) (names []string) {
	for _, c := range lacking(effective, essentialCapabilities()) {
		names = append(names, c.Name)
	}
	return names
}

func checkCapabilities() error {
	if missing := missingCapabilities(effectiveCapabilities()); missing != nil {
		return fmt.Errorf("this process lacks %s: run it as root, or grant it those capabilities: %w", strings.Join(missing, ", "), os.ErrPermission)
	}
	return nil
}

// whyForbidden explains a refusal to a process that has the essential capabilities.
func whyForbidden() string {
	const others = "a user namespace, seccomp or kernel lockdown"
	if effectiveCapabilities()&sysAdmin != 0 {
		return others + " can forbid this even to root"
	}
	setting, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	if paranoid, _ := strconv.Atoi(strings.TrimSpace(string(setting))); paranoid > 2 {
		return "grant CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2"
	}
	return "grant CAP_SYS_ADMIN, which some kernels need for this; " + others + " can also forbid it"
}
