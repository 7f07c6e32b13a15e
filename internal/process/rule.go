package process

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/config"
)

// Rule is a config.Rule that has been compiled. Every field that is set must match.
type Rule struct {
	PID int
	// TID narrows the rule to one thread, for the probes that follow threads.
	// The heap belongs to the whole process.
	TID int
	// KernelThreads matches only kernel threads when true, and only other
	// processes when false.
	KernelThreads                         *bool
	Comm, Executable, CommandLine, Cgroup *regexp.Regexp
	// ContainerID is a prefix.
	ContainerID string
	// Children extends a match to the process's descendants.
	Children bool
	// ServiceName names the processes that an include rule selects.
	ServiceName string
}

// Compile takes rules that are valid.
func Compile(rules []config.Rule) (compiled []Rule) {
	pattern := func(text string) *regexp.Regexp {
		if text == "" {
			return nil
		}
		return regexp.MustCompile(text)
	}
	for _, r := range rules {
		compiled = append(compiled, Rule{
			PID: *cmp.Or(r.PID, new(0)), TID: *cmp.Or(r.TID, new(0)), KernelThreads: r.KernelThreads,
			Comm: pattern(r.Comm), Executable: pattern(r.Executable), CommandLine: pattern(r.CommandLine), Cgroup: pattern(r.Cgroup),
			ContainerID: r.ContainerID, Children: *cmp.Or(r.Children, new(true)), ServiceName: r.ServiceName,
		})
	}
	return compiled
}

// ruleResult is the result of holding a process against a rule.
type ruleResult int

const (
	differs ruleResult = iota
	// unknown means that the process ended before a fact could be read.
	unknown
	matches
)

// facts is what rules ask about a process. Each text comes with whether it
// could be read.
type facts interface {
	PID() int
	HasThread(tid int) bool
	IsKernelThread() bool
	comm() (string, bool)
	executable() (string, bool)
	commandLine() (string, bool)
	cgroup() (string, bool)
}

// test asks for the cheap facts first, and stops at the first that differs.
func (r *Rule) test(f facts) ruleResult {
	if r.PID != 0 && r.PID != f.PID() ||
		r.KernelThreads != nil && *r.KernelThreads != f.IsKernelThread() ||
		r.TID != 0 && !f.HasThread(r.TID) {
		return differs
	}
	result := matches
	holds := func(read func() (string, bool), match func(string) bool) bool {
		text, ok := read()
		if !ok {
			result = unknown
		}
		return !ok || match(text)
	}
	if r.Comm != nil && !holds(f.comm, r.Comm.MatchString) ||
		r.Executable != nil && !holds(f.executable, r.Executable.MatchString) ||
		r.CommandLine != nil && !holds(f.commandLine, r.CommandLine.MatchString) ||
		r.Cgroup != nil && !holds(f.cgroup, r.matchesCgroup) ||
		r.ContainerID != "" && !holds(f.cgroup, r.matchesContainer) {
		return differs
	}
	return result
}

// matchesCgroup tries each hierarchy's path on its own, so that anchors work.
func (r *Rule) matchesCgroup(file string) bool {
	for path := range cgroupPaths(file) {
		if r.Cgroup.MatchString(path) {
			return true
		}
	}
	return false
}

func (r *Rule) matchesContainer(file string) bool {
	id, _ := containerOf(file)
	return strings.HasPrefix(id, r.ContainerID)
}
