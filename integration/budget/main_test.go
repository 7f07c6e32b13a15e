// Tests of what keeps the cost to a target low: the budget, sampling windows, and a collector that stalls.
package budget_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
