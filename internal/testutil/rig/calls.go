package rig

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// CallsOption changes the settings for calls.
func CallsOption(change func(*config.Calls)) Option {
	return func(c *Settings) {
		change(&c.Calls)
	}
}

// Groups counts the calls of the named groups.
func Groups(names ...string) Option { return CallsOption(func(c *config.Calls) { c.Groups = names }) }

// Symbols counts the calls of a library's functions, or with no library the executable's.
func Symbols(library, pattern string) Option {
	return CallsOption(func(c *config.Calls) {
		c.Functions = append(c.Functions, config.FunctionPattern{Library: library, Symbol: pattern})
	})
}

// KernelSymbols counts the calls of kernel functions.
func KernelSymbols(pattern string) Option {
	return CallsOption(func(c *config.Calls) {
		c.Functions = append(c.Functions, config.FunctionPattern{Kernel: pattern})
	})
}

// CallSums has the calls of a group, by function.
type CallSums map[string]*profile.Call

// CallsWhere adds up the calls of the series that keep accepts.
func (f Figures) CallsWhere(keep func(profile.CallSeries) bool) CallSums {
	sums := CallSums{}
	for _, p := range f.Processes {
		for _, c := range p.Calls {
			if !keep(c.CallSeries) {
				continue
			}
			if sums[c.Function] == nil {
				sums[c.Function] = &c
			} else {
				sums[c.Function].Add(&c)
			}
		}
	}
	return sums
}

// Calls adds up the calls of a group.
func (f Figures) Calls(group string) CallSums {
	return f.CallsWhere(func(s profile.CallSeries) bool { return s.Group == group })
}

// Each returns one value of each function, where it is not zero.
func (s CallSums) Each(value func(*profile.Call) int64) map[string]int {
	values := map[string]int{}
	for name, c := range s {
		if value(c) != 0 {
			values[name] = int(value(c))
		}
	}
	return values
}

// Counts returns how often each function was called.
func (s CallSums) Counts() map[string]int {
	return s.Each(func(c *profile.Call) int64 { return c.Count })
}

// Errors returns how often each function failed.
func (s CallSums) Errors() map[string]int {
	return s.Each(func(c *profile.Call) int64 { return c.Errors })
}

// Bytes returns the bytes that each function moved.
func (s CallSums) Bytes() map[string]int {
	return s.Each(func(c *profile.Call) int64 { return c.Bytes })
}

// Timed returns how many calls of each function have a time.
func (s CallSums) Timed() map[string]int {
	return s.Each(func(c *profile.Call) int64 { return int64(c.Timed()) })
}

// WorkOnly leaves out the read and the write of checkpoints.
func (s CallSums) WorkOnly() CallSums {
	delete(s, "read")
	delete(s, "write")
	return s
}

// Took checks the time in a function against the program's own clock.
func (s CallSums) Took(t *testing.T, function string, nanoseconds int64) {
	t.Helper()
	require.Contains(t, s, function)
	t.Logf("%s: %.4f of the program's own time", function, float64(s[function].Time)/float64(nanoseconds))
	assert.InEpsilon(t, nanoseconds, int64(s[function].Time), 0.03, function)
}
