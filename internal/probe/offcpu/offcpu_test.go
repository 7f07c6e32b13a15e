package offcpu

import (
	"os/exec"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/probe"
)

// unselected returns an environment in which no process is selected.
func unselected(t *testing.T) probe.Env {
	k, err := kernel.Open(kernel.Options{RingBytes: 1 << 20, StackDepth: 256, StackBytes: 128 << 10})
	require.NoError(t, err)
	t.Cleanup(k.Close)
	return probe.Env{Kernel: k, Config: config.Default()}
}

func TestKernelsThatCanLockUpAreRefused(t *testing.T) {
	unsafe := kernel.Release(6, 2, 16)
	_, err := Start(probe.Env{Config: config.Default(), Kernel: &kernel.Kernel{Features: kernel.Features{Version: unsafe}}})
	assert.ErrorContains(t, err, "set cpu.allow_unsafe_kernel")
	assert.NoError(t, checkKernel(&config.Config{OffCPU: config.OffCPU{Stacks: config.KernelStacksOnly}}, unsafe))
	assert.NoError(t, checkKernel(&config.Config{CPU: config.CPU{AllowUnsafeKernel: true}}, unsafe))
	assert.NoError(t, checkKernel(config.Default(), kernel.Release(6, 1, 36)))
}

func TestAMissingTracepointIsNamed(t *testing.T) {
	spec, err := bpf.LoadOffCPU()
	require.NoError(t, err)
	spec.Programs[bpf.OffCPUProgOnSwitch].AttachTo = "sched_absent"
	_, err = start(unselected(t), spec)
	assert.ErrorContains(t, err, "sched_absent")
}

func TestThreadsThatExitLeaveTheTable(t *testing.T) {
	const children = 400
	started, err := Start(unselected(t))
	require.NoError(t, err)
	p := started.(*Probe)
	defer p.Close()
	// A task's address is soon used again, so all of them live at once.
	entries := func() map[uint64]bool {
		tasks := map[uint64]bool{}
		for _, m := range []*ebpf.Map{p.programs.objects.Waits, p.programs.objects.MoreWaits} {
			var key []byte
			var entry bpf.OffCPUWait
			for i := m.Iterate(); i.Next(&key, &entry); {
				tasks[entry.Task] = true
			}
		}
		return tasks
	}
	before := len(entries())
	var sleepers []*exec.Cmd
	for range children {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		require.NoError(t, cmd.Start())
		sleepers = append(sleepers, cmd)
	}
	// The table has every thread of the host, so this allows for others' coming and going.
	assert.Greater(t, len(entries()), before+children/2)
	for _, cmd := range sleepers {
		require.NoError(t, cmd.Process.Kill())
		require.Error(t, cmd.Wait())
	}
	assert.Less(t, len(entries()), before+children/2)
}
