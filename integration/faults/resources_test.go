package faults_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/descriptors"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// heldObjects returns the ids of this process's BPF objects of a kind: map, prog or link.
func heldObjects(t testing.TB, kind string) map[uint32]bool {
	paths, err := filepath.Glob("/proc/self/fdinfo/*")
	require.NoError(t, err)
	ids, pattern := map[uint32]bool{}, regexp.MustCompile(`(?m)^`+kind+`_id:\t(\d+)$`)
	for _, path := range paths {
		info, _ := os.ReadFile(path) // One was the directory's.
		if found := pattern.FindSubmatch(info); found != nil {
			id, err := strconv.ParseUint(string(found[1]), 10, 32)
			require.NoError(t, err)
			ids[uint32(id)] = true
		}
	}
	return ids
}

// usedMaps also has the maps that only programs hold.
func usedMaps(t *testing.T) map[uint32]bool {
	maps := heldObjects(t, "map")
	for id := range heldObjects(t, "prog") {
		program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
		if errors.Is(err, os.ErrNotExist) {
			continue // The probes that time a trap are on their way out.
		}
		require.NoError(t, err)
		info, err := program.Info()
		require.NoError(t, errors.Join(err, program.Close()))
		used, _ := info.MapIDs()
		for _, id := range used {
			maps[uint32(id)] = true
		}
	}
	return maps
}

// isGone takes what opening an object by its id returned.
func isGone[T interface{ Close() error }](object T, err error) bool {
	if err == nil {
		_ = object.Close()
	}
	return errors.Is(err, os.ErrNotExist)
}

func TestNoDescriptorLinkProgramOrMapOutlivesStop(t *testing.T) {
	programs := []*workload.Program{workload.Start(t, "cuda-shared", "everything"), rig.Preloaded(t, 1, "heap-glibc", "hoard", 10)}
	before := rig.OpenDescriptors(t)
	r := rig.Start(t, rig.EveryProbe, rig.PIDs(programs...))
	for _, program := range programs {
		program.Finish()
	}
	require.NoError(t, r.Unavailable())
	maps, progs, links := usedMaps(t), heldObjects(t, "prog"), heldObjects(t, "link")
	require.Greater(t, min(len(maps), len(progs), len(links)), 15)

	_, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, before, rig.OpenDescriptors(t))
	mapped, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.NotContains(t, string(mapped), "anon_inode")
	for _, program := range programs {
		assert.Zero(t, workload.Breakpoints(t, program.PID))
	}
	// The kernel frees them after a grace period.
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		for id := range links {
			assert.True(t, isGone(link.NewFromID(link.ID(id))), "link %d", id)
		}
		for id := range progs {
			assert.True(t, isGone(ebpf.NewProgramFromID(ebpf.ProgramID(id))), "program %d", id)
		}
		for id := range maps {
			assert.True(t, isGone(ebpf.NewMapFromID(ebpf.MapID(id))), "map %d", id)
		}
	}, rig.Patience, 100*time.Millisecond)
}

func TestProcessesPastTheLimitGetNoUprobesUntilOthersEnd(t *testing.T) {
	first := workload.Start(t, "heap-glibc", "hoard", 10)
	path := workload.Path(t, "heap-glibc")
	r := rig.Start(t, rig.ExactHeap, rig.OwnChildren, func(c *rig.Settings) { c.Limits.ProbedProcesses = 1 })
	launch := func() *workload.Program {
		program := workload.StartCommand(t, exec.Command(path, "hoard", "10"))
		r.Settle()
		program.Finish()
		return program
	}
	refused := launch()
	first.Finish()
	f := r.Take()
	assert.Equal(t, 240, f.Of(first.PID).Under("inuse_space"))
	assert.False(t, f.Of(refused.PID).HasInUse())
	assert.Zero(t, workload.Breakpoints(t, refused.PID))
	assert.Positive(t, f.Health.FailedAttachments["attach_error"])
	assert.Contains(t, r.Logs.FilterMessage("Cannot trace a heap").All()[0].ContextMap()["error"], "limits.probed_processes")

	first.Exit()
	r.Until(100*time.Millisecond, func(rig.Figures) bool {
		program := launch()
		defer program.Exit()
		return r.Take().Of(program.PID).Under("inuse_space") == 240
	})
}

// takeDescriptors opens all that are left, and returns their number and how to give them back.
func takeDescriptors(t *testing.T) (int, func()) {
	var taken []int
	fd, err := unix.Dup(0)
	for ; err == nil; fd, err = unix.Dup(0) {
		taken = append(taken, fd)
	}
	require.True(t, descriptors.RanOut(err), err)
	return len(taken), func() {
		for _, fd := range taken {
			_ = unix.Close(fd)
		}
	}
}

func limitDescriptors(t *testing.T, limit int) {
	var now unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &now))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: now.Max}))
}

func TestAQuarterOfTheDescriptorsIsLeftForTheCollector(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	program := workload.Start(t, "crowd", "waiting", 100)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	limit := (rig.OpenDescriptors(t) + 40) * 4 / 3
	limitDescriptors(t, limit)
	program.Step()
	r.Settle()
	health := r.Take().Health
	assert.Positive(t, health.FailedAttachments["attach_error"]+health.Lost["out_of_descriptors"])
	require.Error(t, health.Trouble)
	free, release := takeDescriptors(t)
	release()
	assert.GreaterOrEqual(t, free, limit/4)
	program.Finish()
	program.Exit()
}

func TestAProcessThatStartsWhileDescriptorsAreOutIsProfiledOnceTheyAreBack(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.Including(config.Rule{CommandLine: "hoard 10$", Children: new(false)}))
	limitDescriptors(t, 400)
	cmd := workload.Command(t, "heap-glibc", "hoard", 10)
	cmd.Env = []string{"OTEL_SERVICE_NAME=late"}
	var program *workload.Program
	var release func()
	r.Stalled(func() {
		program = workload.StartCommand(t, cmd)
		_, release = takeDescriptors(t)
	})
	r.Settle()
	starved := r.Take().Health
	assert.Positive(t, starved.Lost["out_of_descriptors"])
	assert.Zero(t, starved.Processes)

	release()
	r.Take()
	r.Settle()
	program.Finish()
	f := r.Take().Of(program.PID)
	assert.Equal(t, 240, f.Under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, "late", f.Processes[0].ServiceName)
}

func TestFilesThatCouldNotBeOpenedAreTriedAgain(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	r := rig.Start(t, rig.ExactHeap, rig.OwnChildren)
	limitDescriptors(t, 400)
	var program *workload.Program
	var release func()
	r.Stalled(func() {
		program = workload.Start(t, "heap-glibc", "hoard", 10)
		_, release = takeDescriptors(t)
	})
	r.Settle()
	require.ErrorContains(t, r.Take().Health.Trouble, "out_of_descriptors")

	release()
	r.Take()
	r.Settle()
	program.Finish()
	assert.Equal(t, 240, r.Take().Of(program.PID).Under("inuse_space", "kept", "hoard", "main"))
}
