//go:build !vm

package calls_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// held starts a shell that runs a command when it is resumed.
func held(t *testing.T, directory string, command ...string) *workload.Program {
	cmd := exec.Command("sh", append([]string{"-c", `echo ready; read -r _; exec "$@"`, "sh"}, command...)...)
	cmd.Dir = directory
	return workload.StartCommand(t, cmd)
}

func readStraceSummary(t *testing.T, path string) (counts, errors map[string]int) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	counts, errors = map[string]int{}, map[string]int{}
	for line := range strings.Lines(string(text)) {
		fields := append(strings.Fields(line), "0")
		if count, err := strconv.Atoi(fields[1]); err == nil && fields[0] != "total" {
			counts[fields[0]] = count
			if failed, _ := strconv.Atoi(fields[2]); failed > 0 {
				errors[fields[0]] = failed
			}
		}
	}
	return counts, errors
}

func TestSyscallsOfFioEqualStracesAndItsOwnBytes(t *testing.T) {
	directory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, "data"), make([]byte, 4<<20), 0o600))
	program := held(t, directory, "strace", "-f", "-c", "-U", "name,calls,errors", "-o", "summary",
		"fio", "--name=job", "--filename=data", "--rw=randrw", "--bs=4k", "--ioengine=pvsync", "--fsync=64", "--numjobs=2",
		"--group_reporting", "--output-format=json", "--output=result")
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupSyscalls))
	program.Resume()
	program.Exit()
	got := r.Take().Where(func(p profile.Process) bool { return p.ExecutableName == "fio" }).Calls(profile.GroupSyscalls)

	counts, errors := readStraceSummary(t, filepath.Join(directory, "summary"))
	assert.Equal(t, 2048, counts["preadv"]+counts["pwritev"])
	assert.Equal(t, counts, got.Counts())
	assert.Equal(t, errors, got.Errors())

	type direction struct {
		Bytes int `json:"io_bytes"`
	}
	var result struct {
		Jobs []struct{ Read, Write direction }
	}
	text, err := os.ReadFile(filepath.Join(directory, "result"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &result))
	assert.Equal(t, result.Jobs[0].Read.Bytes, got.Bytes()["preadv"])
	assert.Equal(t, result.Jobs[0].Write.Bytes, got.Bytes()["pwritev"])
}

func TestEachMPIRankHasExactCounts(t *testing.T) {
	program := held(t, t.TempDir(), append(workload.MPIRun(t), workload.Path(t, "ranks"))...)
	ranks := program.StepInts()
	r := rig.Start(t, rig.PIDs(program), rig.Groups(profile.GroupMPI))
	program.Resume()
	program.Exit()
	got := r.Take()
	for rank, want := range []map[string]int{{"MPI_Send": 100}, {"MPI_Recv": 100, "MPI_Send": 1}} {
		maps.Copy(want, map[string]int{"MPI_Allreduce": 25, "MPI_Comm_set_errhandler": 1, "MPI_Finalize": 1})
		mpi := got.Of(int(ranks[rank])).Calls(profile.GroupMPI)
		assert.Equal(t, want, mpi.Counts(), "rank %d", rank)
		assert.Equal(t, want, mpi.Timed(), "rank %d", rank)
		assert.Equal(t, rank, mpi.Errors()["MPI_Send"])
	}
}

//test:slow
func TestGoCodeIsNeverProbed(t *testing.T) {
	program := workload.Start(t, "cgospin")
	r := rig.Start(t, rig.PIDs(program), rig.Symbols("", `^(main\.main|runtime\.morestack|c_)`))
	program.Finish()
	assert.Equal(t, map[string]int{"c_work": 1, "c_leaf": 1}, r.Take().Calls(profile.GroupFunctions).Timed())
	assert.Equal(t, []any{"main.main: it is Go code, which is never probed"}, r.Logged("are not probed", "error"))
}

func TestFiveHundredFunctionsAreEachCounted(t *testing.T) {
	got := rig.Record(t, workload.Start(t, "calls", "every_function"), rig.Symbols("libjob", "^job_part_")).Calls(profile.GroupFunctions)
	require.Len(t, got, 500)
	for name, c := range got {
		assert.Equal(t, []int64{1, 1}, []int64{c.Count, int64(c.Timed())}, name)
	}
}
