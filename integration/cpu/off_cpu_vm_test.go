//go:build vm

package cpu_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestOffCPUStacksResumeOnACPUThatReturns(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this takes a CPU offline")
	// The program's clock also counts a wait outside the system call, which is a large part of only a few rounds.
	const rounds = 25
	early, late := workload.Start(t, "off_cpu", "migrating", rounds), workload.Start(t, "off_cpu", "migrating", rounds)
	r := rig.Start(t, rig.BlockedTime, rig.Including(config.Rule{TID: new(early.PID), Children: new(false)}, config.Rule{TID: new(late.PID), Children: new(false)}))
	for _, online := range []string{"0", "1"} {
		require.NoError(t, os.WriteFile("/sys/devices/system/cpu/cpu1/online", []byte(online), 0))
	}

	// Until the interval ends, waits that end there keep their time but lose their user stacks.
	own := early.StepInts()
	waits := r.Take().Of(early.PID)
	assertWaited(t, waits, own, 0, "hrtimer_nanosleep")
	cut, _ := waits.Cut("off_cpu")
	assert.NotEmpty(t, cut)

	own = late.StepInts()
	waits = r.Take().Of(late.PID)
	assertWaited(t, waits, own, 1, "in_mutex", "main")
	cut, _ = waits.Cut("off_cpu")
	assert.Empty(t, cut)
}

func TestOffCPUCoversAWholeHost(t *testing.T) {
	r := rig.Start(t, rig.BlockedTime, rig.WithCPU)

	program := workload.Start(t, "off_cpu", "migrating", 5)
	own := program.StepInts()
	waits := r.Take()
	assertWaited(t, waits.Of(program.PID), own, 0, "in_sleep", "main")
	assert.Positive(t, waits.Under("off_cpu", "kthreadd"), "a kernel thread that has slept since before the start")
	assert.Positive(t, waits.Of(os.Getpid()).Under("off_cpu", "runtime.futex", "runtime.notesleep"))
	assert.Empty(t, waits.Lost())
}
