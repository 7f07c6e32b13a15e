package calls

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/symbolize"
)

// search is one thing that the configuration wants found in files.
type search struct {
	// label is how the user wrote it.
	label string
	in    func(*process.Object) bool
	// match returns the function that a symbol is.
	match func(symbol string) (libcFunction, bool)
	// exported leaves out local symbols.
	exported bool
	// entriesFirst has the entries probed before the exits are looked for. Decoding MPI's
	// hundreds of functions can take longer than a rank does to start.
	entriesFirst bool
	point        bpf.UserCallsCallPoint
}

// match is a function that a search found.
type match struct {
	libcFunction
	symbol elffile.Symbol
}

// searches has the stop function before the start function, which must not be seen without it.
func searches(c *config.Calls) (all []search) {
	if b := c.Between; b != nil {
		marker := func(key, name string, point bpf.UserCallsCallPoint) search {
			return search{
				label: fmt.Sprintf("between: {%s%s: %s}", inLibrary(b.Library), key, name), in: named(b.Library), point: point,
				match: func(symbol string) (libcFunction, bool) {
					return libcFunction{function: function{name: name}}, symbol == name || sourceName(symbol) == name
				},
			}
		}
		all = append(all, marker("stop", b.Stop, bpf.UserCallsCallPointPOINT_STOP), marker("start", b.Start, bpf.UserCallsCallPointPOINT_START))
	}
	if c.Has(profile.GroupLibc) {
		functions := libcFunctions()
		all = append(all, search{label: "the group libc", in: isLibc, match: func(symbol string) (libcFunction, bool) {
			f, ok := functions[symbol]
			return f, ok
		}})
	}
	if c.Has(profile.GroupMPI) {
		functionOf := mpiFunctions()
		all = append(all, search{
			label: "the group mpi", in: func(o *process.Object) bool { return isMPI(o.ELF) }, exported: true, entriesFirst: true,
			match: func(symbol string) (libcFunction, bool) {
				f, ok := functionOf(symbol)
				return libcFunction{function: f}, ok
			},
		})
	}
	for _, pattern := range patternsOf(c) {
		if !pattern.Kernel {
			all = append(all, search{label: pattern.String(), in: named(pattern.Library), match: func(symbol string) (libcFunction, bool) {
				name := sourceName(symbol)
				// A cold part is jumped to from within its function.
				return libcFunction{function: function{group: profile.GroupFunctions, name: name}},
					(pattern.Symbol.MatchString(symbol) || name != symbol && pattern.Symbol.MatchString(name)) && !strings.Contains(symbol, ".cold")
			}})
		}
	}
	return all
}

// sourceName keeps the suffix of a part that was split off a function, since a call
// may go through both.
func sourceName(symbol string) string {
	if i := strings.Index(symbol, ".part."); i > 0 {
		return symbolize.SourceName(symbol[:i]) + symbol[i:]
	}
	return symbolize.SourceName(symbol)
}

func named(library string) func(*process.Object) bool {
	if library == "" {
		return (*process.Object).IsProgram
	}
	return func(o *process.Object) bool { return o.IsNamed(library) }
}

// run returns one match for each address. Of several names for it, the shortest wins.
func (s *search) run(o *process.Object) ([]match, error) {
	if !s.in(o) {
		return nil, nil
	}
	symbols, err := o.ELF.Functions(func(name []byte) bool {
		_, ok := s.match(string(name))
		return ok
	})
	byAddress := map[uint64]match{}
	for _, symbol := range symbols {
		f, _ := s.match(symbol.Name)
		other, taken := byAddress[symbol.Address]
		if (symbol.Global || !s.exported) && (!taken || cmp.Or(len(f.name)-len(other.name), cmp.Compare(f.name, other.name)) < 0) {
			byAddress[symbol.Address] = match{f, symbol}
		}
	}
	if len(byAddress) > MaxMatches {
		return nil, tooMany(s.label, len(byAddress))
	}
	return slices.SortedFunc(maps.Values(byAddress), func(a, b match) int { return cmp.Compare(a.symbol.Address, b.symbol.Address) }), err
}

func tooMany(label string, count int) error {
	return fmt.Errorf("%s is refused: it matches %d functions, and the limit is %d", label, count, MaxMatches)
}
