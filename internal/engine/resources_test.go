package engine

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
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func everyProbe(c *settings) {
	for _, o := range []option{
		budgeted, blockedTime, kernelHeap(512 << 10), withCUDA, groups(profile.GroupSyscalls, profile.GroupPageCache), symbols("libc", "^getppid$"),
	} {
		o(c)
	}
	c.CPU.Enabled, c.CPU.Frequency = true, 19
}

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
	programs := []*workload.Program{workload.Start(t, "cuda-shared", "everything"), preloaded(t, 1, "heap-glibc", "hoard", 10)}
	before := openDescriptors(t)
	r := start(t, everyProbe, pids(programs...))
	for _, program := range programs {
		program.Finish()
	}
	require.NoError(t, r.Unavailable())
	maps, progs, links := usedMaps(t), heldObjects(t, "prog"), heldObjects(t, "link")
	require.Greater(t, min(len(maps), len(progs), len(links)), 15)

	_, _, err := r.Stop(t.Context())
	require.NoError(t, err)
	assert.Equal(t, before, openDescriptors(t))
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
	}, patience, 100*time.Millisecond)
}

func TestProcessesPastTheLimitGetNoUprobesUntilOthersEnd(t *testing.T) {
	first := workload.Start(t, "heap-glibc", "hoard", 10)
	path := workload.Path(t, "heap-glibc")
	r := start(t, exactHeap, ownChildren, func(c *settings) { c.Limits.ProbedProcesses = 1 })
	launch := func() *workload.Program {
		program := workload.StartCommand(t, exec.Command(path, "hoard", "10"))
		r.settle()
		program.Finish()
		return program
	}
	refused := launch()
	first.Finish()
	f := r.take()
	assert.Equal(t, 240, f.of(first.PID).under("inuse_space"))
	assert.False(t, f.of(refused.PID).hasInUse())
	assert.Zero(t, workload.Breakpoints(t, refused.PID))
	assert.Positive(t, f.health.FailedAttachments["attach_error"])
	assert.Contains(t, r.logs.FilterMessage("Cannot trace a heap").All()[0].ContextMap()["error"], "limits.probed_processes")

	first.Exit()
	r.until(100*time.Millisecond, func(figures) bool {
		program := launch()
		defer program.Exit()
		return r.take().of(program.PID).under("inuse_space") == 240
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
	if !isolated(t) {
		return
	}
	program := workload.Start(t, "crowd", "waiting", 100)
	r := start(t, exactHeap, pids(program))
	limit := (openDescriptors(t) + 40) * 4 / 3
	limitDescriptors(t, limit)
	program.Step()
	r.settle()
	health := r.take().health
	assert.Positive(t, health.FailedAttachments["attach_error"]+health.Lost["out_of_descriptors"])
	require.Error(t, health.Trouble)
	free, release := takeDescriptors(t)
	release()
	assert.GreaterOrEqual(t, free, limit/4)
	program.Finish()
	program.Exit()
}

func TestAProcessThatStartsWhileDescriptorsAreOutIsProfiledOnceTheyAreBack(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := start(t, exactHeap, withCPU, including(config.Rule{CommandLine: "hoard 10$", Children: new(false)}))
	limitDescriptors(t, 400)
	cmd := workload.Command(t, "heap-glibc", "hoard", 10)
	cmd.Env = []string{"OTEL_SERVICE_NAME=late"}
	var program *workload.Program
	var release func()
	r.stalled(func() {
		program = workload.StartCommand(t, cmd)
		_, release = takeDescriptors(t)
	})
	r.settle()
	starved := r.take().health
	assert.Positive(t, starved.Lost["out_of_descriptors"])
	assert.Zero(t, starved.Processes)

	release()
	r.take()
	r.settle()
	program.Finish()
	f := r.take().of(program.PID)
	assert.Equal(t, 240, f.under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, "late", f.processes[0].ServiceName)
}

func TestFilesThatCouldNotBeOpenedAreTriedAgain(t *testing.T) {
	if !isolated(t) {
		return
	}
	r := start(t, exactHeap, ownChildren)
	limitDescriptors(t, 400)
	var program *workload.Program
	var release func()
	r.stalled(func() {
		program = workload.Start(t, "heap-glibc", "hoard", 10)
		_, release = takeDescriptors(t)
	})
	r.settle()
	require.ErrorContains(t, r.take().health.Trouble, "out_of_descriptors")

	release()
	r.take()
	r.settle()
	program.Finish()
	assert.Equal(t, 240, r.take().of(program.PID).under("inuse_space", "kept", "hoard", "main"))
}
