package calls

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// MaxMatches is how many functions one pattern may match, in the kernel or in one file.
const MaxMatches = 1000

// Config says which calls are counted.
type Config struct {
	Groups    []string
	Functions []Pattern
	PerThread bool
	// Between is nil to measure all the time.
	Between *Between
	// MaxSeries bounds the combinations of process, thread and function. 0 is the default.
	MaxSeries int
	// KernelProbes is how kernel functions may be probed, the best way first. Nil is every way.
	KernelProbes []KernelProbe
}

// Pattern matches the names of functions.
type Pattern struct {
	Symbol *regexp.Regexp
	Kernel bool
	// Library is empty for the executable.
	Library string
}

func (p Pattern) String() string {
	if p.Kernel {
		return fmt.Sprintf("{kernel: %s}", p.Symbol)
	}
	return fmt.Sprintf("{%ssymbol: %s}", inLibrary(p.Library), p.Symbol)
}

func inLibrary(library string) string {
	if library == "" {
		return ""
	}
	return fmt.Sprintf("library: %s, ", library)
}

// Between names the functions that start and stop the measuring of a process.
type Between struct {
	// Library is empty for the executable.
	Library, Start, Stop string
}

func (c *Config) has(group string) bool { return slices.Contains(c.Groups, group) }

// UsesUprobes reports whether any function in user space is to be probed.
func (c *Config) UsesUprobes() bool {
	return c.has(profile.GroupLibc) || c.has(profile.GroupMPI) || c.Between != nil || slices.ContainsFunc(c.Functions, func(p Pattern) bool { return !p.Kernel })
}
