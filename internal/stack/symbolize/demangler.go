package symbolize

import (
	"regexp"
	"strings"
	"time"

	"github.com/ianlancetaylor/demangle"

	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
)

// This file keeps the demangler within bounds. It has no limit on its own work,
// and cannot be interrupted.

const (
	// maxDemangledBits cuts demangled names at 1 KiB. A short mangled name can
	// stand for an exponentially longer one.
	maxDemangledBits = 10
	// maxMangled is how much of a symbol is decoded, since that can take the square
	// of its length. The parameters, which are most of a long one, are not needed.
	maxMangled = 4 << 10

	// After a template parameter, each reference to an earlier part can double the
	// work. So a symbol is tried in ever longer parts, each with stepReferences
	// more, for as long as a part takes less CPU time than maxPartTime.
	freeReferences = 6
	stepReferences = 3
	maxPartTime    = 25 * time.Millisecond

	// maxPackWork bounds the square of the length of a parameter pack times the cube
	// of the number of its expansions. They are made at the end, so parts do not show it.
	maxPackWork = 2 << 20

	// maxDemangling bounds the CPU time that one call spends on one file's names.
	maxDemangling = 5 * time.Second
)

// These also match within identifiers, which errs on the safe side.
var (
	templateParameter = regexp.MustCompile(`T[0-9L_]`)
	packExpansion     = regexp.MustCompile(`Dp|sp`)
	backReference     = regexp.MustCompile(`S[0-9A-Z]*_`)
)

// demangled returns the symbol itself if it is not mangled, or is too dear to decode.
func demangled(symbol string) string {
	if !strings.HasPrefix(symbol, "_") {
		return symbol
	}
	text, ends := symbol, []int(nil)
	if !strings.HasPrefix(symbol, "_R") { // Rust's references are not copied.
		text = beforeDearPacks(symbol[:min(len(symbol), maxMangled)])
		ends = partEnds(text)
	}
	for _, end := range ends {
		var name string
		spent := cputime.Of(func() { name = decode(text[:end]) })
		if name != "" {
			return name
		} else if spent > maxPartTime {
			return symbol
		}
	}
	if name := decode(text); name != "" {
		return name
	}
	return symbol
}

// beforeDearPacks takes a pack to be as long as the text from its mark to an expansion.
func beforeDearPacks(symbol string) string {
	if pack := strings.IndexByte(symbol, 'J'); pack >= 0 {
		for i, expansion := range packExpansion.FindAllStringIndex(symbol[pack:], -1) {
			if length, count := int64(expansion[0]), int64(i+1); length*length*count*count*count > maxPackWork {
				return symbol[:pack+expansion[0]]
			}
		}
	}
	return symbol
}

func partEnds(symbol string) (ends []int) {
	if first := templateParameter.FindStringIndex(symbol); first != nil {
		references := backReference.FindAllStringIndex(symbol[first[0]:], -1)
		for i := freeReferences; i < len(references); i += stepReferences {
			ends = append(ends, first[0]+references[i][0])
		}
	}
	return ends
}

// decode returns "" if it cannot.
func decode(symbol string) (name string) {
	defer func() { _ = recover() }()
	name, _ = demangle.ToString(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.MaxLength(maxDemangledBits))
	return name
}
