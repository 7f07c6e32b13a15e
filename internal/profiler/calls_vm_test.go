//go:build vm

package profiler

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/workload"
)

const diskBlocks = 12

func probedBy(ways ...calls.KernelProbe) option {
	return callsOption(func(c *CallsConfig) { c.KernelProbes = append([]calls.KernelProbe{}, ways...) })
}

// useDisk returns the calls of the disk scenario, up to where it has cut its file.
func useDisk(t *testing.T, options ...option) (figures, *recorder) {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this needs the machine's ext4 disk")
	cmd := workload.Command(t, "calls", "disk", diskBlocks)
	cmd.Dir = "/disk"
	program := workload.StartCommand(t, cmd)
	r := start(t, append(options, pids(program))...)
	program.Step()
	got := r.take()
	program.Finish()
	return got, r
}

func TestEveryLayerShowsWritesAndSyncs(t *testing.T) {
	got, _ := useDisk(t, probedBy(calls.Fentry), groups(calls.GroupLibc, calls.GroupSyscalls, calls.GroupVFS, calls.GroupExt4, calls.GroupPageCache))
	for _, g := range []string{"libc", "syscalls", "vfs", "ext4", "page_cache"} {
		t.Log(g, got.calls(g).counts(), got.calls(g).timed(), got.calls(g).bytes(), got.calls(g).errors())
	}
	assert.Empty(t, got.lost())
}

func TestKprobes(t *testing.T) {
	got, _ := useDisk(t, probedBy(calls.Kprobe), groups(calls.GroupExt4, calls.GroupPageCache))
	for _, g := range []string{"ext4", "page_cache"} {
		t.Log(g, got.calls(g).counts(), got.calls(g).timed(), got.calls(g).bytes(), got.calls(g).errors())
	}
}

func TestTracepoints(t *testing.T) {
	got, _ := useDisk(t, probedBy(), groups(calls.GroupVFS, calls.GroupExt4, calls.GroupPageCache))
	for _, g := range []string{"ext4", "page_cache"} {
		t.Log(g, got.calls(g).counts(), got.calls(g).timed(), got.calls(g).bytes(), got.calls(g).errors())
	}
}

func TestAKernelPatternLeavesOutLocksAndTracing(t *testing.T) {
	program := workload.Start(t, "calls", "files", 1)
	r := start(t, pids(program), kernelSymbols("^(_raw_spin_lock|mutex_lock|__rcu_read_lock|bpf_prog_put|htab_map_update_elem|do_exit)$"))
	program.Finish()
	assert.Equal(t, []any{int64(6)}, r.logged("not safe to probe", "count"))
	assert.Empty(t, r.take().calls(calls.GroupFunctions))
}

func TestAKernelPatternThatMatchesTooMuchIsRefused(t *testing.T) {
	_, err := Start(configure(pids(workload.Start(t, "calls", "files", 1)), kernelSymbols("e")), zap.NewNop())
	require.ErrorContains(t, err, "{kernel: e} is refused")
	require.ErrorContains(t, err, "the limit is 1000")
}
