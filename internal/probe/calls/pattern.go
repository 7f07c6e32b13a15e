package calls

import (
	"fmt"
	"regexp"

	"github.com/ebpfprof/ebpfprof/internal/config"
)

// MaxMatches is how many functions one pattern may match, in the kernel or in one file.
const MaxMatches = 1000

// pattern is a config.FunctionPattern that has been compiled.
type pattern struct {
	Symbol *regexp.Regexp
	Kernel bool
	// Library is empty for the executable.
	Library string
}

func patternsOf(c *config.Calls) (compiled []pattern) {
	for _, f := range c.Functions {
		// Validate has compiled it, and found one of the two empty.
		compiled = append(compiled, pattern{regexp.MustCompile(f.Kernel + f.Symbol), f.Kernel != "", f.Library})
	}
	return compiled
}

func (p pattern) String() string {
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
