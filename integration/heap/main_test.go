// Tests of blocks of the C allocators, traced in full.
package heap_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
