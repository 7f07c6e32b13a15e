//go:build !vm

package python_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// fromConda returns the program of a version, installed with some packages.
func fromConda(t *testing.T, version string) string {
	packages := map[string][]string{"3.12": {"flask", "gunicorn", "gevent"}}[version]
	return filepath.Join(workload.Conda(t, "python/"+version, append(packages, "python="+version)...), "bin/python")
}

// forEachBuild also takes the programs in EBPFPROF_TEST_PYTHONS, such as pyenv's.
func forEachBuild(t *testing.T, check func(t *testing.T, python string)) {
	for _, version := range []string{"3.9", "3.10", "3.11", "3.12", "3.13", "3.14"} {
		t.Run(version, func(t *testing.T) { check(t, fromConda(t, version)) })
	}
	t.Run("embedded", func(t *testing.T) { check(t, workload.Path(t, "embedder")) })
	for python := range strings.FieldsSeq(os.Getenv("EBPFPROF_TEST_PYTHONS")) {
		t.Run(python, func(t *testing.T) { check(t, python) })
	}
}

//test:slow
//test:timed
func TestFramesOfEachVersion(t *testing.T) {
	forEachBuild(t, func(t *testing.T, python string) {
		checkChains(t, command(t, python, "frames.py", append(chains, "task")...))
		checkBlocked(t, python)
		checkBriefCode(t, python)
	})
}

//test:slow
//test:timed
func TestObjectsOfEachVersion(t *testing.T) {
	forEachBuild(t, func(t *testing.T, python string) {
		checkObjects(t, python)
		program := start(t, python, "objects.py", "lose")
		program.Step()
		lost, all := byHolder(rig.NewInspector(t).Scan(program.PID), "__main__.Lost")
		assert.Equal(t, count, all)
		assert.InEpsilon(t, count, lost["lost"], 0.01, "a weak reference holds nothing")
	})
}

// The table of a dict has had two forms.
//
//test:slow
//test:timed
func TestADictThatGrowsGetsItsTypeHolderAndLine(t *testing.T) {
	inDict := profile.Evidence{State: profile.Held, Type: "__main__.Item", Holder: "__main__.STORE.entries"}
	for _, version := range []string{"3.9", "3.14"} {
		t.Run(version, func(t *testing.T) { checkGrowth(t, fromConda(t, version), "dict", inDict) })
	}
}

//test:slow
func TestStacksGoThroughTheTrampolinesForPerf(t *testing.T) {
	for _, version := range []string{"3.12", "3.14"} {
		t.Run(version, func(t *testing.T) {
			cmd := command(t, fromConda(t, version), "frames.py", chains...)
			cmd.Env = append(os.Environ(), "PYTHONPERFSUPPORT=1")
			t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/perf-%d.map", cmd.Process.Pid)) })
			checkChains(t, cmd)
		})
	}
}

func TestAnAllocationOnTheGPUHasPythonsLine(t *testing.T) {
	cmd := command(t, debian, "frames.py", "on_device")
	cmd.Env = append(os.Environ(), "CUDA_LIBRARY="+workload.Path(t, "libcudart.so.13"))
	program := workload.StartCommand(t, cmd)
	program.Step()
	assert.Equal(t, 4096, rig.Record(t, program, rig.WithCUDA).Under("cuda_alloc_space", "ffi_call", "on_device", "<module>"))
}
