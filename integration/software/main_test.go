// Tests of programs that we did not write: Redis, SQLite, clang, Node and others.
package software_test

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
