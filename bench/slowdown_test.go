package bench

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// arm is one way of running a job against a baseline.
type arm struct {
	name string
	// size is longer where starting has a cost that a service would not notice.
	size              int
	baseline, treated []string
	// prepare, unless it is nil, is called once and returns a watcher for each run, or nil.
	prepare func(b *testing.B) watcher
}

func (a arm) watcher(b *testing.B) watcher {
	if a.prepare == nil {
		return nil
	}
	return a.prepare(b)
}

func arms(b *testing.B) []arm {
	preload, err := filepath.Abs("../dist/libebpfprof.so")
	require.NoError(b, err)
	const jemalloc = "LD_PRELOAD=libjemalloc.so.2"
	return []arm{
		{name: "control", size: medium},
		{name: "defaults", size: long, prepare: func(*testing.B) watcher {
			return func(b *testing.B, pid int) func() {
				c := startCollector(b, []int{pid})
				return func() { c.finish(b, "windows") }
			}
		}},
		{name: "preload", size: medium, treated: []string{"LD_PRELOAD=" + preload}, prepare: func(b *testing.B) watcher {
			// jemalloc's profiler takes no CPU samples either.
			c := startCollector(b, []int{os.Getpid()}, "cpu: {enabled: false}", "heap: {source: usdt}")
			b.Cleanup(func() { c.finish(b, "usdt") })
			return nil
		}},
		{name: "passing", size: medium, treated: []string{"LD_PRELOAD=" + workload.Path(b, "libpasses.so")}},
		{name: "jemalloc-prof", size: medium, baseline: []string{jemalloc}, treated: []string{jemalloc, "MALLOC_CONF=prof:true"}},
		// Without the processes that would read and compress its output.
		{name: "heaptrack", size: short, treated: []string{"LD_PRELOAD=/usr/lib/heaptrack/libheaptrack_preload.so", "DUMP_HEAPTRACK_OUTPUT=/dev/null"}},
		{name: "memleak", size: short, prepare: func(b *testing.B) watcher {
			headers := kernelHeaders(b)
			return func(b *testing.B, pid int) func() {
				cmd := startMemleak(b, pid, headers)
				return func() { stop(cmd, syscall.SIGKILL) }
			}
		}},
	}
}

// compare runs a job twice at once on one CPU. The two then alternate every few
// milliseconds, so that the machine's changes of speed hit both alike.
func compare(b *testing.B, j job, a arm, watch watcher, round int) float64 {
	runs := []*held{
		hold(b, slices.Concat(a.baseline, j.environment), j.command(b, a.size)),
		hold(b, slices.Concat(a.treated, j.environment), j.command(b, a.size)),
	}
	if watch != nil {
		defer watch(b, runs[1].Process.Pid)()
	}
	var costs [2]float64
	var errs [2]error
	var done sync.WaitGroup
	for turn := range runs {
		i := (turn + round) % len(runs)
		runs[i].release()
		done.Go(func() { costs[i], errs[i] = j.cost(runs[i], a.size) })
	}
	done.Wait()
	require.Equal(b, [2]error{}, errs)
	return costs[1] / costs[0]
}

// BenchmarkSlowdown gives the target's CPU time per unit of work, as a ratio.
func BenchmarkSlowdown(b *testing.B) {
	for _, j := range jobs() {
		for _, a := range arms(b) {
			b.Run(j.name+"/"+a.name, func(b *testing.B) {
				watch := a.watcher(b)
				resolve(b, func(round int) float64 { return compare(b, j, a, watch, round) })
			})
		}
	}
}

// BenchmarkEverythingOn is BenchmarkSlowdown with every probe that explains memory. Its intervals
// are short, so that a heap is known to be flat, or has its verdict, for most of a run.
func BenchmarkEverythingOn(b *testing.B) {
	for _, j := range append(jobs(), hotJob("hot-leaking", 200)) {
		b.Run(j.name, func(b *testing.B) {
			watch := func(b *testing.B, pid int) func() {
				c := startCollector(b, []int{pid}, everythingOn, "collection_interval: 2s", "leak: {min_age: 4s}")
				return func() {
					c.finish(b, map[bool]string{false: "alloc_space", true: "leak_space"}[j.name == "hot-leaking"])
				}
			}
			resolve(b, func(round int) float64 { return compare(b, j, arm{size: long}, watch, round) })
		})
	}
}

// BenchmarkSamplers holds the preload library against jemalloc's profiler. The cost of
// either changes from minute to minute by more than they differ, so they take turns.
func BenchmarkSamplers(b *testing.B) {
	samplers := slices.DeleteFunc(arms(b), func(a arm) bool { return a.size != medium })
	for _, j := range jobs() {
		b.Run(j.name, func(b *testing.B) {
			var watchers []watcher
			for _, a := range samplers {
				watchers = append(watchers, a.watcher(b))
			}
			runs := results{}
			for began, round := time.Now(), 0; time.Since(began) < *budget; round++ {
				for turn := range samplers {
					i := (turn + round/2) % len(samplers)
					runs.add(samplers[i].name, compare(b, j, samplers[i], watchers[i], round))
				}
				runs.add("preload/jemalloc-prof", runs["preload"][round]/runs["jemalloc-prof"][round])
			}
			runs.report(b)
		})
	}
}
