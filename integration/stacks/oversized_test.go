package stacks_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestATargetsOversizedInputIsCountedAndItIsStillProfiled(t *testing.T) {
	// The kernel takes 128 KiB in one string, and 2 MiB in all.
	var bulk []string
	for i := range 11 {
		bulk = append(bulk, fmt.Sprintf("V%d=%s", i, strings.Repeat("x", 100<<10)))
	}
	first, second := workload.Command(t, "generated"), workload.Command(t, "generated")
	first.Env = append(slices.Clone(bulk), "OTEL_SERVICE_NAME=unseen")
	second.Env, second.Args = []string{"OTEL_SERVICE_NAME=" + strings.Repeat("x", 2000)}, append(second.Args, bulk...)
	jit, verbose := workload.StartCommand(t, first), workload.StartCommand(t, second)

	perfMap, err := os.Create(fmt.Sprintf("/tmp/perf-%d.map", jit.PID))
	require.NoError(t, err)
	defer os.Remove(perfMap.Name())
	defer perfMap.Close()
	_, err = fmt.Fprintf(perfMap, "%x 10 too_far_back\n", jit.StepInts()[0])
	require.NoError(t, err)
	require.NoError(t, perfMap.Truncate(1<<30))

	r := rig.Start(t, rig.WithCPU, rig.UserStacksOnly, rig.Including(config.Rule{PID: new(jit.PID), Children: new(false)}, config.Rule{PID: new(verbose.PID), CommandLine: "V0=", Children: new(false)}))
	jit.Step()
	verbose.Step()
	f := r.Take()
	assert.Equal(t, map[string]int64{
		"environ_too_large": 1, "cmdline_too_large": 1, "service_name_too_large": 1, "perf_map_too_large": 1,
	}, f.Health.RefusedFiles)
	require.Len(t, f.Processes, 2)
	for _, p := range f.Processes {
		assert.Equal(t, "generated", p.ServiceName)
		assert.Positive(t, f.Of(p.PID).ByLeaf("samples")["[anonymous]"])
	}
}
