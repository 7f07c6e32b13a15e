//go:build !vm

package faults_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestAFullTableOfJITsLeavesNativeFrames(t *testing.T) {
	r := rig.Start(t, rig.ExactHeap, rig.OwnChildren)
	fill(t, "jits")
	program := workload.StartCommand(t, exec.Command("node", workload.Path(t, "frames.js"), "cold"))
	r.Settle()
	program.Step()
	f := r.Take()
	assert.Positive(t, f.Under("alloc_space", "node::Start"))
	assert.Zero(t, f.Under("alloc_space", "probe"))
	assert.Len(t, r.Logged("Cannot read the frames", "error"), 1)
}

func TestAFullTableOfJavaHeapsLeavesTheOtherProfiles(t *testing.T) {
	java := func() *workload.Program {
		return workload.StartCommand(t, exec.Command("java", "-XX:+PerfDisableSharedMem", "-cp", workload.Path(t, "Heaps.classes"), "Heaps", "1"))
	}
	r := rig.Start(t, rig.ExactHeap, rig.Discovering, rig.OwnChildren)
	first := java()
	r.Settle()
	fill(t, "java_heaps")
	second := java()
	r.Settle()
	first.Step()
	second.Step()
	f := r.Take()
	assert.Contains(t, f.Of(first.PID).Sources(), profile.SourceJVM)
	assert.NotContains(t, f.Of(second.PID).Sources(), profile.SourceJVM)
	assert.True(t, f.Of(second.PID).HasInUse())
	assert.Len(t, r.Logged("A JVM gets no profile", "error"), 1)
}
