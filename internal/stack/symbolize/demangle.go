package symbolize

import (
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// readable gives a symbol the name that it has in the source: demangled, without
// parameters, and without the suffix of a part or copy that the compiler made.
func readable(symbol string) profile.Line {
	name, isStub := strings.CutSuffix(symbol, stubSuffix)
	for _, suffix := range [...]string{".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"} {
		if i := strings.Index(name, suffix); i > 0 && !strings.Contains(name[i:], "$") {
			name = name[:i]
		}
	}
	name = demangled(name)
	if isStub {
		name += stubSuffix
	}
	if name == symbol || name == "" {
		return profile.Line{Function: symbol}
	}
	return profile.Line{Function: name, SystemName: symbol}
}

// SourceName returns the name that a stack would give a symbol.
func SourceName(symbol string) string { return readable(symbol).Function }

// isRust recognizes the v0 scheme, and the legacy one by its closing hash.
func isRust(symbol string) bool {
	if rest, ok := strings.CutPrefix(symbol, "_R"); ok {
		return rest != "" && strings.IndexByte("CMXYNI", rest[0]) >= 0 && demangled(symbol) != symbol
	}
	const hashDigits = 16
	symbol, _, _ = strings.Cut(symbol, ".llvm.")
	hash := len(symbol) - len("E") - hashDigits
	return strings.HasPrefix(symbol, "_ZN") && hash > 0 && strings.HasSuffix(symbol[:hash], "17h") &&
		strings.TrimLeft(symbol[hash:], "0123456789abcdef") == "E"
}
