package process

import (
	"path"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// inheritedRules is what a process passes to its descendants.
type inheritedRules struct {
	include, exclude *Rule
}

// choice is what the rules make of a process.
type choice struct {
	selected bool
	// rule is the include rule that selects it, if there is one.
	rule *Rule
	// allThreads is the default for threads that are not listed in threads.
	allThreads bool
	threads    map[uint32]bool
	inherited  inheritedRules
	passes     inheritedRules
}

// selector applies the rules.
type selector struct {
	include, exclude []Rule
	// bound has the start time of the first process that each rule with a pid
	// or tid matched. A later owner of that id is not what the user meant.
	bound map[*Rule]uint64
	// nearlyMatches is the option of that name, and told has the rules that it has heard of.
	nearlyMatches func(pattern, startedAs, executable string)
	told          []*Rule
}

// noteNearMiss is for a process that a rule does not match.
func (s *selector) noteNearMiss(r *Rule, f facts) {
	if r.Executable == nil || s.nearlyMatches == nil || r.PID != 0 || r.TID != 0 || slices.Contains(s.told, r) {
		return
	}
	name, _ := f.comm()
	if !slices.ContainsFunc([]string{"", "/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/local/bin/"}, func(folder string) bool { return r.Executable.MatchString(folder + name) }) {
		return
	}
	if executable, ok := f.executable(); ok && executable != "" && !r.Executable.MatchString(executable) && !strings.HasPrefix(path.Base(executable), name) {
		s.told = append(s.told, r)
		s.nearlyMatches(r.Executable.String(), name, executable)
	}
}

func (s *selector) test(r *Rule, f facts, startTime uint64) ruleResult {
	if first, ok := s.bound[r]; ok && first != startTime {
		return differs
	}
	v := r.test(f)
	if v == matches && (r.PID != 0 || r.TID != 0) {
		s.bound[r] = startTime
	} else if v == differs {
		s.noteNearMiss(r, f)
	}
	return v
}

func (s *selector) choose(f facts, startTime uint64, inherited inheritedRules) choice {
	c := choice{inherited: inherited, passes: inherited, allThreads: len(s.include) == 0}
	setThread := func(tid int, selected bool) {
		if c.threads == nil {
			c.threads = map[uint32]bool{}
		}
		c.threads[uint32(tid)] = selected
	}
	// Programs that the kernel starts descend from kernel threads without being any.
	applies := func(r *Rule) bool {
		return r != nil && (r.KernelThreads == nil || *r.KernelThreads == f.IsKernelThread())
	}

	var forChildren *Rule
	for i := range s.include {
		r := &s.include[i]
		if s.test(r, f, startTime) != matches {
			continue
		}
		if c.rule == nil || c.rule.ServiceName == "" && r.ServiceName != "" {
			c.rule = r
		}
		if r.TID != 0 {
			setThread(r.TID, true)
			continue
		}
		c.allThreads = true
		if r.Children && forChildren == nil {
			forChildren = r
		}
	}
	if applies(inherited.include) {
		c.allThreads = true
		if c.rule == nil || c.rule.ServiceName == "" {
			c.rule = inherited.include
		}
	}
	if forChildren != nil && (forChildren.ServiceName != "" || inherited.include == nil) {
		c.passes.include = forChildren
	}

	c.selected = (c.rule != nil || len(s.include) == 0) && !applies(inherited.exclude)
	for i := range s.exclude {
		r := &s.exclude[i]
		// What cannot be ruled out is left alone.
		switch v := s.test(r, f, startTime); {
		case v == differs:
		case r.TID != 0:
			setThread(r.TID, false)
		default:
			c.selected = false
			if v == matches && r.Children {
				c.passes.exclude = r
			}
		}
	}
	return c
}

// flags tells the kernel of a selected process.
func (s *selector) flags(c *choice) (flags bpf.SharedSelectionFlag) {
	if c.allThreads {
		flags |= bpf.SharedSelectionFlagSELECT_THREADS
	}
	if len(c.threads) > 0 {
		flags |= bpf.SharedSelectionFlagSELECT_BY_THREAD
	}
	if len(s.include) == 0 || c.passes.include != nil {
		flags |= bpf.SharedSelectionFlagSELECT_CHILDREN
	}
	return flags
}

func (s *selector) anyRule(has func(Rule) bool) bool {
	return slices.ContainsFunc(s.include, has) || slices.ContainsFunc(s.exclude, has)
}
