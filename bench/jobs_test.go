package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// The sizes of jobs, in roughly a third of a second of CPU time.
const (
	short  = 1
	medium = 4
	// long leaves windows the time for a first estimate, up to 15 s on half a core, even on a fast CPU.
	long    = 60
	endless = 1000
)

// job is a workload.
type job struct {
	name        string
	environment []string
	command     func(b *testing.B, size int) []string
	// cost waits for the work, and returns the CPU time that a unit of it took.
	cost func(h *held, size int) (float64, error)
}

func cpuOfWholeRun(h *held, _ int) (float64, error) {
	if err := h.Wait(); err != nil {
		return 0, err
	}
	return cpuOf(h.Cmd).Seconds(), nil
}

func redisCommand(b *testing.B) []string {
	return []string{"redis-server", "--port", "0", "--save", "", "--unixsocket", filepath.Join(b.TempDir(), "socket")}
}

// driveRedis sends SET commands to a server of redisCommand, and returns their statistics.
func driveRedis(h *held, requests int) ([]byte, error) {
	socket := h.Args[len(h.Args)-1]
	for tries := 0; tries < 500 && exec.Command("redis-cli", "-s", socket, "ping").Run() != nil; tries++ {
		time.Sleep(10 * time.Millisecond)
	}
	return onCPU(otherCPU, "redis-benchmark", "-s", socket, "-t", "set", "-r", "10000", "-n", strconv.Itoa(requests)).Output()
}

// hotJob does little but allocate. It leaks in one of so many requests, or with 0 in none.
func hotJob(name string, leakEvery int) job {
	return job{
		name: name,
		command: func(b *testing.B, size int) []string {
			return []string{workload.Path(b, "hot-glibc"), fmt.Sprint(0.7 * float64(size)), strconv.Itoa(leakEvery)}
		},
		cost: func(h *held, _ int) (perSecond float64, err error) {
			if err = h.Wait(); err == nil {
				_, err = fmt.Sscan(fmt.Sprint(h.Stdout), &perSecond)
			}
			return 1 / perSecond, err
		},
	}
}

func jobs() []job {
	return []job{hotJob("hot", 0), {
		name: "sqlite3",
		command: func(_ *testing.B, size int) []string {
			// A larger table would only measure the caches, so the work is repeated.
			command := []string{"sqlite3", ":memory:", ".parameter set @rows 60000"}
			for range size {
				command = append(command, ".read testdata/orders.sql", "DROP TABLE orders")
			}
			return command
		},
		cost: cpuOfWholeRun,
	}, {
		name:        "python",
		environment: []string{"PYTHONMALLOC=malloc", "PYTHONHASHSEED=0"},
		command: func(_ *testing.B, size int) []string {
			return []string{"/usr/bin/python3", "testdata/objects.py", strconv.Itoa(20000 * size)}
		},
		cost: cpuOfWholeRun,
	}, {
		name:    "redis",
		command: func(b *testing.B, _ int) []string { return redisCommand(b) },
		cost: func(h *held, size int) (float64, error) {
			_, err := driveRedis(h, 25000*size)
			defer stop(h.Cmd, syscall.SIGKILL)
			return process.CPUTime(h.Process.Pid).Seconds(), err
		},
	}, {
		name: "clang",
		command: func(_ *testing.B, size int) []string {
			compile := []string{"clang++-19", "-O1", "-S", "-o", "/dev/null"}
			switch size {
			case long:
				return append(compile, "testdata/long.cc")
			case endless:
				return slices.Concat([]string{"sh", "-c", `while "$@"; do :; done`, "sh"}, compile, []string{"testdata/large.cc"})
			}
			return append(compile, "testdata/small.cc")
		},
		cost: cpuOfWholeRun,
	}}
}
