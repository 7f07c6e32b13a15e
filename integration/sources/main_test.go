// Tests of the heaps that are not traced by probing malloc: USDT, Go, CUDA and the kernel.
package sources_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
