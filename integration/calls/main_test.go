// Tests of counts and times of calls.
package calls_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
