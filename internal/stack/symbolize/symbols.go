package symbolize

import (
	"cmp"
	"debug/elf"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	// maxAliases is how many names of one function are compared, per table.
	maxAliases = 16
	// maxSymbolMatches bounds the pairs of a symbol and an address within it
	// that one batch looks at.
	maxSymbolMatches = 64 << 20
	// maxSymbolNames bounds the bytes of names that one batch takes from a table.
	maxSymbolNames = 32 << 20
)

// symbol is a candidate name for an address.
type symbol struct {
	elffile.Entry
	name string
}

// compareExtents puts first the symbol that is nested more deeply.
func compareExtents(a, b elffile.Entry) int {
	// A size of 0, which is an unknown size, wraps around to come last.
	return cmp.Or(cmp.Compare(b.Address, a.Address), cmp.Compare(a.Size-1, b.Size-1))
}

// compareAliases puts first the name that a programmer is likeliest to have
// written: malloc before __libc_malloc.
func compareAliases(a, b string) int {
	underscores := func(s string) int { return len(s) - len(strings.TrimLeft(s, "_")) }
	return cmp.Or(cmp.Compare(underscores(a), underscores(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func (s symbol) betterThan(other symbol) bool {
	if s.name == "" || other.name == "" {
		return s.name != ""
	}
	if order := compareExtents(s.Entry, other.Entry); order != 0 {
		return order < 0
	}
	if local := s.Bind == elf.STB_LOCAL; local != (other.Bind == elf.STB_LOCAL) {
		return !local
	}
	return compareAliases(s.name, other.name) < 0
}

// symbolNames returns for each of the sorted addresses the name of the symbol
// that covers it, or "". A symbol without a size covers only its first byte.
func (o *object) symbolNames(addresses []uint64) []string {
	best := make([]symbol, len(addresses))
	for _, f := range [...]*elffile.File{o.file, o.sources.separate, o.sources.embedded} {
		if f == nil {
			continue
		}
		for _, table := range f.SymbolTables() {
			o.refuse("bad_symbols", improveFromTable(table, addresses, best))
		}
	}
	names := make([]string, len(addresses))
	for i, s := range best {
		names[i] = s.name
	}
	return names
}

func improveFromTable(table elffile.SymbolTable, addresses []uint64, best []symbol) error {
	aliases := make([][]elffile.Entry, len(addresses))
	matches := 0
	err := table.Each(func(e elffile.Entry) {
		// Assembly often leaves the type out.
		if !e.IsFunction() && (e.Type != elf.STT_NOTYPE || e.Size == 0) {
			return
		}
		i, _ := slices.BinarySearch(addresses, e.Address)
		for ; i < len(addresses) && addresses[i]-e.Address < max(e.Size, 1) && matches < maxSymbolMatches; i++ {
			matches++
			order := -1
			if len(aliases[i]) > 0 {
				order = compareExtents(e, aliases[i][0])
			}
			switch {
			case order < 0:
				aliases[i] = append(aliases[i][:0], e)
			case order == 0 && len(aliases[i]) < maxAliases:
				aliases[i] = append(aliases[i], e)
			case order == 0 && e.Bind != elf.STB_LOCAL:
				// Local symbols come first, and must not crowd the others out.
				if n := slices.IndexFunc(aliases[i], func(a elffile.Entry) bool { return a.Bind == elf.STB_LOCAL }); n >= 0 {
					aliases[i][n] = e
				}
			}
		}
	})
	if matches == maxSymbolMatches {
		return elffile.ErrTooLarge
	}
	var chosen symbol
	nameBytes := 0
	for i, entries := range aliases {
		if nameBytes > maxSymbolNames {
			return elffile.ErrTooLarge
		}
		// Neighbouring addresses are mostly in one function.
		if i == 0 || !slices.Equal(entries, aliases[i-1]) {
			chosen = symbol{}
			for _, e := range entries {
				s := symbol{e, string(table.Name(e))}
				nameBytes += len(s.name)
				if s.betterThan(chosen) {
					chosen = s
				}
			}
		}
		if chosen.betterThan(best[i]) {
			best[i] = chosen
		}
	}
	return err
}
