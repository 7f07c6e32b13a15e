package stack

import (
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

// TrimLeaf returns a resolved stack without the innermost frames that lie in o.
// The last frame always stays.
func TrimLeaf(resolved []byte, o *process.Object) []byte {
	for {
		origin, n := binary.Uvarint(resolved)
		_, m := binary.Uvarint(resolved[n:])
		if origin != firstObject+o.ID || n+m == len(resolved) {
			return resolved
		}
		resolved = resolved[n+m:]
	}
}
