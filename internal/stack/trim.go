package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// TrimLeaf returns a resolved stack without the innermost frames that lie in o.
// The last frame always stays.
func TrimLeaf(resolved []byte, o *process.Object) []byte {
	return TrimCalls(resolved, func(c Call) bool { return c.Object == o.ID })
}

// TrimCalls is TrimLeaf for the calls that a function picks.
func TrimCalls(resolved []byte, isTrimmed func(Call) bool) []byte {
	for {
		leaf, rest := firstFrame(resolved)
		if leaf.kind != inFile || len(rest) == 0 || !isTrimmed(Call{leaf.owner, leaf.address}) {
			return resolved
		}
		resolved = rest
	}
}

// FromRuntime returns a stack from its innermost frame of a language's runtime on, or "" if it has none.
func (s Stack) FromRuntime() Stack {
	for rest := []byte(s); len(rest) > 0; {
		leaf, callers := firstFrame(rest)
		if leaf.kind == inRuntime {
			return s[len(s)-len(rest):]
		}
		rest = callers
	}
	return ""
}

// HasLeafIn reports whether the innermost frame of a resolved stack lies in o.
func HasLeafIn(resolved []byte, o *process.Object) bool {
	leaf, _ := firstFrame(resolved)
	return leaf.kind == inFile && leaf.owner == o.ID
}
