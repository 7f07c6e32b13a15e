//go:build !vm

package profiler

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/workload"
)

// launch starts a program that is killed when the test ends.
func launch(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

// complete runs a program to its end, and returns the pid that it had.
func complete(t *testing.T, input, name string, args ...string) int {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return cmd.Process.Pid
}

func requireWhole(t *testing.T, f figures, sampleType string, entries ...string) {
	t.Helper()
	require.GreaterOrEqual(t, wholeShare(t, f, sampleType, entries), 0.995)
}

// wholeShare returns the share of user stacks that are not cut and hold one of
// the functions that threads start in. A thread has no user stack during its exec
// and its exit, and before its exec a child is still the test.
func wholeShare(t *testing.T, f figures, sampleType string, entries []string) float64 {
	t.Helper()
	var whole, all int64
	others := map[string]int64{}
	for _, s := range f.samples(sampleType) {
		names := functions(s)
		if s.Stack[len(s.Stack)-1].Kind == profile.FrameKernel || slices.Contains(names, "syscall.forkExec") {
			continue
		}
		all += s.Value
		if !strings.HasPrefix(names[len(names)-1], "[") && slices.ContainsFunc(names, func(name string) bool { return slices.Contains(entries, name) }) {
			whole += s.Value
		} else {
			others[strings.Join(names[max(0, len(names)-3):], " < ")] += s.Value
		}
	}
	require.Greater(t, all, int64(200))
	t.Logf("%d of %d stacks (%.2f%%) reach their thread's entry; the others: %v", whole, all, 100*float64(whole)/float64(all), others)
	require.Empty(t, f.lost())
	return float64(whole) / float64(all)
}

// libcEntries are at the root of glibc's threads and of its loader.
func libcEntries(more ...string) []string {
	return append(more, "__libc_start_main", "start_thread", "clone3", "_start", "_dl_start", "_dl_init")
}

func goEntries() []string {
	return libcEntries("runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.morestack", "runtime.gogo", "gogo")
}

// largeRing has room for thousands of stack copies.
func largeRing(c *Config) { c.Limits.RingBytes = 64 << 20 }

// sampleChildren samples the test's children from their first instruction.
func sampleChildren(t *testing.T, options ...option) *recorder {
	return start(t, append(options, withCPU, ownChildren, largeRing)...)
}

const templateHeavySource = `
#include <regex>
#include <map>
bool f(const std::string &s) { std::map<std::string, std::regex> m{{s, std::regex(s)}}; return std::regex_match(s, m[s]); }`

func TestSamplesOfSqliteAreWhole(t *testing.T) {
	r := sampleChildren(t)
	pid := complete(t, `create table t as select value id, hex(randomblob(20)) name from generate_series(1, 400000);
		create index by_name on t(name);
		select count(*) from t a join t b using (name) where a.name like '%A%';`, "sqlite3", sqliteArgs()...)
	f := r.take().of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.under("samples", "sqlite3VdbeExec", "sqlite3_step"))
}

func TestSamplesOfRedisAreWhole(t *testing.T) {
	r := sampleChildren(t)
	server := startRedis(t)
	complete(t, "", "redis-benchmark", "-s", server.socket, "-n", "100000", "-P", "20", "-r", "100000", "-t", "set,get,lpush,sadd,zadd,hset")
	f := r.take().of(server.pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.under("samples", "processCommand", "aeMain"))
}

func compile(t *testing.T, source string) int {
	return complete(t, source, "clang-19", "-O1", "-c", "-x", "c++", "-o", "out.o", "-")
}

func TestSamplesOfClangAreWhole(t *testing.T) {
	r := sampleChildren(t)
	pid := compile(t, templateHeavySource)
	f := r.take().of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.under("samples", "clang::ParseAST"))
}

func TestEventsAreHandledWhileALargeBinaryIsNamed(t *testing.T) {
	const blocksPerStep, blockBytes = 100, 64
	program := workload.Start(t, "growth", "fifo_cache")
	r := sampleChildren(t, exactHeap, func(c *Config) { c.Heap.MinSize, c.Heap.MaxSize = blockBytes, blockBytes })
	clang := compile(t, "#include <map>\nint f(std::map<int, int> m) { return m[1]; }")

	began, collected := r.intervalStart, make(chan *profile.Snapshot, 1)
	go func() {
		snapshot, _, _ := r.Collect(t.Context())
		collected <- snapshot
	}()
	var steps, whileNaming int
	for len(collected) == 0 {
		program.Step()
		steps++
		r.do(func() {
			if r.intervalStart != began && len(collected) == 0 {
				whileNaming++
			}
		})
	}
	first, second := figures{processes: (<-collected).Processes}, r.take()
	t.Logf("%d allocations were handled while clang was named", whileNaming*blocksPerStep)
	assert.Positive(t, first.of(clang).under("samples", "clang::ParseAST"))
	assert.Greater(t, whileNaming, 2, "naming holds up the events")
	assert.Equal(t, steps*blocksPerStep, first.under("alloc_objects", "fifo_cache")+second.under("alloc_objects", "fifo_cache"))
	assert.Empty(t, second.lost())
}

func TestSamplesOfNodeAreWhole(t *testing.T) {
	const script = `
		function countWords(n) { const m = new Map(); for (let i = 0; i < n; i++) m.set("w" + i % 5000, i); return m.size }
		while (process.cpuUsage().user < 2e6) JSON.parse(JSON.stringify([countWords(20000)]))`
	// While V8 deoptimizes a function, its frames are taken apart.
	const least = 0.99
	t.Run("plain", func(t *testing.T) {
		r := sampleChildren(t)
		pid := complete(t, script, "node")
		assert.GreaterOrEqual(t, wholeShare(t, r.take().of(pid), "samples", libcEntries()), least)
	})
	t.Run("with a perf map", func(t *testing.T) {
		r := sampleChildren(t)
		pid := complete(t, script, "node", "--perf-basic-prof")
		defer os.Remove(fmt.Sprintf("/tmp/perf-%d.map", pid))
		f := r.take().of(pid)
		assert.GreaterOrEqual(t, wholeShare(t, f, "samples", libcEntries()), least)
		assert.Greater(t, f.under("samples", "countWords"), f.under("samples")/2, f.byLeaf("samples"))
	})
}

func TestSamplesOfStrippedGoAreWhole(t *testing.T) {
	path := workload.Path(t, "gospin")
	r := sampleChildren(t)
	pid := complete(t, "\n", path, "2s")
	f := r.take().of(pid)
	requireWhole(t, f, "samples", goEntries()...)
	assert.Positive(t, f.under("samples", "runtime.mallocgc", "main.build", "runtime.goexit"))
}

// Go handles signals on a third stack, and ignores a SIGURG that it did not send.
func TestSamplesInGosSignalHandlerAreWhole(t *testing.T) {
	program := workload.Start(t, "gospin", "1h")
	r := start(t, withCPU, largeRing, pids(program))
	program.Resume()
	var f figures
	for deadline := time.Now().Add(patience); f.under("samples", "runtime.sigtramp") < 50 || f.under("samples") < 1000; {
		require.True(t, time.Now().Before(deadline), "too few samples in the handler")
		for range 20000 {
			require.NoError(t, unix.Kill(program.PID, unix.SIGURG))
		}
		f.processes = append(f.processes, r.take().processes...)
	}
	requireWhole(t, f, "samples", goEntries()...)
}

func TestStacksCrossBetweenGoAndC(t *testing.T) {
	workload.Path(t, "cgospin")
	r := sampleChildren(t, exactHeap, func(c *Config) { c.Heap.Source = probe.HeapUprobe })
	program := workload.Start(t, "cgospin")
	r.settle()
	program.Finish()
	f := r.take().of(program.PID)
	requireWhole(t, f, "samples", goEntries()...)
	assert.Positive(t, f.under("samples", "c_leaf", "c_work", "main.callC", "main.main"))
	assert.Positive(t, f.under("samples", "main.goCallback", "c_work", "main.callC", "main.main"))
	assert.Equal(t, 4242, f.under("inuse_space", "c_leaf", "c_work", "main.callC", "main.main"))
}

func TestSamplesOfRustAreWhole(t *testing.T) {
	path := workload.Path(t, "rustspin")
	r := sampleChildren(t)
	pid := complete(t, "\n", path)
	f := r.take().of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Greater(t, f.under("samples", "rustspin::index_words"), f.under("samples")/2)
}
