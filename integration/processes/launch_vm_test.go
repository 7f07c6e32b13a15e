//go:build vm

package processes_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/launch"
	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:arm64
func TestAHeldCommandIsProfiledFromItsEntryPoint(t *testing.T) {
	path := workload.Path(t, "early-shared")
	command, err := launch.Start(path, []string{path}, nil)
	require.NoError(t, err)
	r := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(command.Pid), Children: new(false)}))
	r.Settle()
	require.NoError(t, command.Release())
	status, _ := command.Wait()
	assert.Equal(t, 7, status)
	assert.Equal(t, map[string]int{"in_constructor": 111, "main": 222}, r.Take().ByLeaf("alloc_space"))
}
