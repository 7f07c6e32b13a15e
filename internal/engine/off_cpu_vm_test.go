//go:build vm

package engine

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestOffCPUStacksResumeOnACPUThatReturns(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this takes a CPU offline")
	early, late := workload.Start(t, "off_cpu", "migrating", 4), workload.Start(t, "off_cpu", "migrating", 4)
	r := start(t, blockedTime, including(config.Rule{TID: new(early.PID), Children: new(false)}, config.Rule{TID: new(late.PID), Children: new(false)}))
	for _, online := range []string{"0", "1"} {
		require.NoError(t, os.WriteFile("/sys/devices/system/cpu/cpu1/online", []byte(online), 0))
	}

	// Until the interval ends, waits that end there keep their time but lose their user stacks.
	own := early.StepInts()
	waits := r.take().of(early.PID)
	assertWaited(t, waits, own, 0, "hrtimer_nanosleep")
	cut, _ := waits.cut("off_cpu")
	assert.NotEmpty(t, cut)

	own = late.StepInts()
	waits = r.take().of(late.PID)
	assertWaited(t, waits, own, 1, "in_mutex", "main")
	cut, _ = waits.cut("off_cpu")
	assert.Empty(t, cut)
}

func TestOffCPUCoversAWholeHost(t *testing.T) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this profiles every process")
	p, err := configure(blockedTime, withCPU).start()
	require.NoError(t, err)
	defer func() { _, _, _ = p.collect(true) }()
	r := &recorder{Engine: p, t: t}

	program := workload.Start(t, "off_cpu", "migrating", 5)
	own := program.StepInts()
	waits := r.take()
	assertWaited(t, waits.of(program.PID), own, 0, "in_sleep", "main")
	assert.Positive(t, waits.under("off_cpu", "kthreadd"), "a kernel thread that has slept since before the start")
	assert.Positive(t, waits.of(os.Getpid()).under("off_cpu", "runtime.futex", "runtime.notesleep"))
	assert.Empty(t, waits.lost())
}
