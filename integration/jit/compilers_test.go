//go:build !vm

package jit_test

import (
	"archive/zip"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// checkWholeAndNamed runs a program with no flags, from its start to its end.
func checkWholeAndNamed(t *testing.T, cmd *exec.Cmd, function string) {
	r := rig.Start(t, rig.WithCPU, rig.UserStacksOnly, rig.OwnChildren, func(c *rig.Settings) { c.CPU.Frequency = 499 })
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
	f := r.Take().Of(cmd.Process.Pid)
	var samples, named, withLine, frames int64
	cut := map[string]int64{}
	for _, s := range f.Samples("samples") {
		names := rig.Functions(s)
		if samples += s.Value; strings.HasPrefix(names[len(names)-1], "[truncated") {
			cut[names[len(names)-1]] += s.Value
		}
		for _, frame := range s.Stack {
			if line := frame.Lines[0]; frame.Kind == profile.FrameJVM || frame.Kind == profile.FrameV8 {
				if frames += s.Value; !strings.HasPrefix(line.Function, "[unknown") && line.Function != "[anonymous]" {
					named += s.Value
				}
				if line.Line > 0 {
					withLine += s.Value
				}
			}
		}
	}
	whole := samples
	for count := range maps.Values(cut) {
		whole -= count
	}
	t.Logf("%d of %d samples are whole. Of %d frames, %d are named and %d have a line", whole, samples, frames, named, withLine)
	assert.GreaterOrEqual(t, float64(whole), 0.99*float64(samples), cut)
	assert.GreaterOrEqual(t, float64(named), 0.98*float64(frames))
	assert.Positive(t, f.Under("samples", function))
}

// The tests take the oldest and the newest version, unless EBPFPROF_TEST_EVERY_JIT is set.
func oldestAndNewest(versions ...string) []string {
	if os.Getenv("EBPFPROF_TEST_EVERY_JIT") != "" {
		return versions
	}
	return []string{versions[0], versions[len(versions)-1]}
}

//test:slow
//test:timed
func TestTheSamplesOfJavacAreWholeAndNamed(t *testing.T) {
	for _, version := range oldestAndNewest(javas...) {
		t.Run(version, func(t *testing.T) {
			bin, sources := filepath.Dir(javaOf(t, version)), t.TempDir()
			archive, err := zip.OpenReader(filepath.Join(bin, "../lib/jvm/lib/src.zip"))
			require.NoError(t, err)
			defer archive.Close()
			own, err := fs.Sub(archive, "jdk.compiler")
			require.NoError(t, err)
			require.NoError(t, os.CopyFS(sources, own))
			files, err := filepath.Glob(sources + "/com/sun/tools/javac/comp/*.java")
			require.NoError(t, err)
			args := slices.Concat([]string{"-nowarn", "-d", t.TempDir(), "--patch-module", "jdk.compiler=" + sources}, files)
			checkWholeAndNamed(t, exec.Command(filepath.Join(bin, "javac"), args...), "com.sun.tools.javac.comp.Attr.attribClass")
		})
	}
}

//test:slow
//test:timed
func TestTheSamplesOfTypeScriptsCompilerAreWholeAndNamed(t *testing.T) {
	lib := filepath.Join(workload.Conda(t, "typescript", "--no-deps", "typescript=5.9"), "lib/node_modules/typescript/lib")
	for _, version := range oldestAndNewest(nodes...) {
		t.Run(version, func(t *testing.T) {
			cmd := exec.Command(nodeOf(t, version), lib+"/tsc.js", "--noEmit", "--strict", "--lib", "dom,esnext", lib+"/typescript.d.ts")
			checkWholeAndNamed(t, cmd, "checkSourceFile")
		})
	}
}
