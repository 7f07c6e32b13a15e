package cli

import (
	"fmt"
	"slices"
	"strings"

	pprof "github.com/google/pprof/profile"
	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// comparison is a recording, less a base unless that is nil.
type comparison struct{ recording, base *report.Recording }

func isEmpty(r *report.Recording) bool { return len(r.Types()) == 0 && !r.HasCalls() && !r.HasMemory() }

func (o *reportOptions) read(cmd *cobra.Command, files []string) (c comparison, _ error) {
	c.recording = report.NewRecording()
	c.recording.Filter = o.filter
	if err := readFiles(cmd, c.recording, files...); err != nil {
		return c, err
	}
	if o.filter.IsSet() && isEmpty(c.recording) && !c.recording.HasSnapshots() {
		return c, c.recording.Filter.NoMatch()
	}
	if o.base == "" {
		return c, nil
	}
	// Its pids and times are those of another run.
	c.base = report.NewRecording()
	c.base.Filter.Services = o.filter.Services
	err := readFiles(cmd, c.base, o.base)
	if err == nil && isEmpty(c.base) {
		diagnose(cmd, "warning: the base has nothing to subtract")
	}
	return c, err
}

func (c comparison) types() []string {
	types := c.recording.Types()
	if c.base != nil {
		types = append(types, slices.DeleteFunc(c.base.Types(), func(name string) bool { return slices.Contains(types, name) })...)
	}
	return types
}

func (c comparison) profile(types ...string) (*pprof.Profile, error) {
	p, err := c.recording.Profile(types...)
	if err != nil {
		return nil, fmt.Errorf("--type: %w", err)
	}
	if c.base == nil {
		return p, nil
	}
	base, err := c.base.Profile(types...)
	if err != nil {
		return nil, fmt.Errorf("--base: %w", err)
	}
	return report.Subtract(p, base, c.recording.NamesIn(c.base))
}

// gaps is Recording.Gaps for both sides, with at most limit reasons of each unless that is 0.
func (c comparison) gaps(typeName string, limit int) (known bool, reasons []string) {
	known = true
	add := func(r *report.Recording, where string) {
		isKnown, lines := r.Gaps(typeName)
		known = known && isKnown
		for i, line := range lines {
			if i == limit && limit > 0 {
				reasons = append(reasons, fmt.Sprintf("%sfor %d more", where, len(lines)-i))
				break
			}
			reasons = append(reasons, where+"for "+line)
		}
	}
	add(c.recording, "")
	if c.base != nil {
		add(c.base, "in the base ")
	}
	return known, reasons
}

func (c comparison) findings() summary.Summary {
	_, end := c.recording.Span()
	return summary.Of(c.recording.Findings(), &summary.Sources{}, end)
}

// leakFirst moves the type that has the most leaked bytes to the front, if any has some.
func (c comparison) leakFirst(types []string) []string {
	first, most := 0, int64(0)
	for i, name := range types {
		// Lost blocks are leaks too, but say less than a verdict.
		isLost := name == profile.HeapUser.Space(profile.Lost).Name
		if !isLost && !strings.HasSuffix(name, profile.HeapUser.Space(profile.Leaked).Name) {
			continue
		}
		bytes := c.recording.Total(name)
		if c.base != nil {
			bytes = max(bytes, c.base.Total(name))
		}
		if isLost {
			bytes /= 4
		}
		if bytes > most {
			first, most = i, bytes
		}
	}
	return withFirst(types, types[first])
}

func withFirst(types []string, first string) []string {
	return slices.Insert(slices.DeleteFunc(slices.Clone(types), func(name string) bool { return name == first }), 0, first)
}
