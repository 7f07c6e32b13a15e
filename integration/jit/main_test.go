//go:build !vm

// Tests of Java and Node: their frames in stacks, and the verdicts on their heaps.
package jit_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestMain(m *testing.M) { rig.Main(m) }

var javas, nodes = []string{"11", "17", "21", "25"}, []string{"18", "20", "22", "24"}

// forEachJava has the one on PATH, and conda-forge's.
func forEachJava(t *testing.T, check func(t *testing.T, java string)) {
	t.Run("installed", func(t *testing.T) { check(t, "java") })
	for _, version := range javas {
		t.Run(version, func(t *testing.T) { check(t, javaOf(t, version)) })
	}
}

func forEachNode(t *testing.T, check func(t *testing.T, node string)) {
	t.Run("installed", func(t *testing.T) { check(t, "node") })
	for _, version := range nodes {
		t.Run(version, func(t *testing.T) { check(t, nodeOf(t, version)) })
	}
}

func javaOf(t *testing.T, version string) string {
	return filepath.Join(workload.Conda(t, "java/"+version, "openjdk="+version), "bin/java")
}

func nodeOf(t *testing.T, version string) string {
	return filepath.Join(workload.Conda(t, "node/"+version, "nodejs="+version), "bin/node")
}

// startJava takes the JVM's options, the class, and its arguments.
func startJava(t *testing.T, java string, args ...string) *workload.Program {
	class := args[slices.IndexFunc(args, func(arg string) bool { return !strings.HasPrefix(arg, "-") })]
	options := []string{"-XX:+PerfDisableSharedMem", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-cp", workload.Path(t, class+".classes")}
	return workload.StartCommand(t, exec.Command(java, append(options, args...)...))
}

func startNode(t *testing.T, node, script string, args ...string) *workload.Program {
	// The first two have the tiers come at known times.
	options := []string{"--no-concurrent-recompilation", "--no-baseline-batch-compilation", "--expose-gc", "--no-compilation-cache", workload.Path(t, script)}
	return workload.StartCommand(t, exec.Command(node, append(options, args...)...))
}

// ownFrames returns those of the runtime as the workloads print them, leaf first.
func ownFrames(s profile.Sample) (frames []string) {
	for _, f := range s.Stack {
		if line := f.Lines[0]; (f.Kind == profile.FrameJVM || f.Kind == profile.FrameV8) && line.Function != "[anonymous]" {
			frames = append(frames, fmt.Sprintf("%s %s:%d", line.Function, line.File, line.Line))
		}
	}
	return frames
}

func requireSamplesIn(t *testing.T, f rig.Figures, sampleType, function string) []profile.Sample {
	t.Helper()
	samples := f.SamplesIn(sampleType, function)
	require.NotEmpty(t, samples, "%s in %s, among %v", sampleType, function, f.ByLeaf(sampleType))
	return samples
}
