package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/workload"
)

const rounds = 3

// job is a workload.
type job struct {
	environment []string
	command     func(b *testing.B) []string
	// cost waits for the work, and returns the CPU time that a unit of it took.
	cost func(*held) (float64, error)
}

func cpuOfWholeRun(h *held) (float64, error) {
	if err := h.Wait(); err != nil {
		return 0, err
	}
	return (h.ProcessState.UserTime() + h.ProcessState.SystemTime()).Seconds(), nil
}

func hotJob(seconds, leakEvery string) job {
	return job{
		command: func(b *testing.B) []string { return []string{workload.Path(b, "hot-glibc"), seconds, leakEvery} },
		cost: func(h *held) (perSecond float64, err error) {
			if err = h.Wait(); err == nil {
				_, err = fmt.Sscan(fmt.Sprint(h.Stdout), &perSecond)
			}
			return 1 / perSecond, err
		},
	}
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

func jobs() map[string]job {
	return map[string]job{
		"hot": hotJob("10", "0"),
		"sqlite3": {
			command: func(*testing.B) []string { return []string{"sqlite3", ":memory:", ".read testdata/orders.sql"} },
			cost:    cpuOfWholeRun,
		},
		"python": {
			environment: []string{"PYTHONMALLOC=malloc", "PYTHONHASHSEED=0"},
			command:     func(*testing.B) []string { return []string{"/usr/bin/python3", "testdata/objects.py", "500000"} },
			cost:        cpuOfWholeRun,
		},
		"redis": {command: redisCommand, cost: func(h *held) (float64, error) {
			_, err := driveRedis(h, 600000)
			defer stop(h.Cmd, syscall.SIGKILL)
			return process.CPUTime(h.Process.Pid).Seconds(), err
		}},
	}
}

// arm is one way of running a job against a baseline.
type arm struct {
	name              string
	baseline, treated []string
	// source is the heap source that the collector is to use, or "" for no collector.
	source   string
	settings []string
}

func arms(b *testing.B) []arm {
	preload, err := filepath.Abs("../dist/libebpfprof.so")
	require.NoError(b, err)
	const jemalloc = "LD_PRELOAD=libjemalloc.so.2"
	return []arm{
		{name: "control"},
		{name: "defaults", source: "windows"},
		// jemalloc's profiler takes no CPU samples either.
		{name: "preload", treated: []string{"LD_PRELOAD=" + preload}, source: "usdt", settings: []string{"cpu: {enabled: false}"}},
		{name: "jemalloc-prof", baseline: []string{jemalloc}, treated: []string{jemalloc, "MALLOC_CONF=prof:true"}},
	}
}

// compare runs a job twice at once on one CPU. The two then alternate every few
// milliseconds, so that the machine's changes of speed hit both alike.
func compare(b *testing.B, j job, a arm) float64 {
	runs := []*held{
		hold(b, append(a.baseline, j.environment...), j.command(b)),
		hold(b, append(a.treated, j.environment...), j.command(b)),
	}
	var c *collector
	if a.source != "" {
		c = startCollector(b, []int{runs[1].Process.Pid}, a.settings...)
	}
	var costs [2]float64
	var errs [2]error
	var done sync.WaitGroup
	for i, run := range runs {
		run.release()
		done.Go(func() { costs[i], errs[i] = j.cost(run) })
	}
	done.Wait()
	require.Equal(b, [2]error{}, errs)
	if c != nil {
		c.finish(b, a.source)
	}
	return costs[1] / costs[0]
}

// BenchmarkSlowdown gives the target's CPU time per unit of work, as a ratio.
func BenchmarkSlowdown(b *testing.B) {
	for _, name := range []string{"hot", "sqlite3", "python", "redis"} {
		for _, a := range arms(b) {
			b.Run(name+"/"+a.name, func(b *testing.B) {
				r := results{}
				for range rounds {
					r.add("ratio", compare(b, jobs()[name], a))
				}
				r.report(b)
			})
		}
	}
}
