// Tests of which processes are selected, their forks and execs, containers, and privileges.
package processes_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
