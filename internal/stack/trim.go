package stack

import (
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// TrimLeaf returns a resolved stack without the innermost frames that lie in o.
// The last frame always stays.
func TrimLeaf(resolved []byte, o *process.Object) []byte {
	for {
		leaf, rest := firstFrame(resolved)
		if leaf.kind != inFile || leaf.owner != o.ID || len(rest) == 0 {
			return resolved
		}
		resolved = rest
	}
}

// HasLeafIn reports whether the innermost frame of a resolved stack lies in o.
func HasLeafIn(resolved []byte, o *process.Object) bool {
	leaf, _ := firstFrame(resolved)
	return leaf.kind == inFile && leaf.owner == o.ID
}
