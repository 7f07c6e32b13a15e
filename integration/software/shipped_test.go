//go:build !vm

package software_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// launch starts a program that is killed when the test ends.
func launch(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

const templateHeavySource = `
#include <regex>
#include <map>
bool f(const std::string &s) { std::map<std::string, std::regex> m{{s, std::regex(s)}}; return std::regex_match(s, m[s]); }`

//test:arm64
//test:slow
//test:timed
func TestSamplesOfRedisAreWhole(t *testing.T) {
	r := sampleChildren(t)
	server := startRedis(t)
	complete(t, "", "redis-benchmark", "-s", server.socket, "-n", "100000", "-P", "20", "-r", "100000", "-t", "set,get,lpush,sadd,zadd,hset")
	f := r.Take().Of(server.pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.Under("samples", "processCommand", "aeMain"))
}

func compile(t *testing.T, source string) int {
	return complete(t, source, "clang-19", "-O1", "-c", "-x", "c++", "-o", "out.o", "-")
}

//test:arm64
//test:slow
//test:timed
func TestSamplesOfClangAreWhole(t *testing.T) {
	r := sampleChildren(t)
	pid := compile(t, templateHeavySource)
	f := r.Take().Of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.Under("samples", "clang::ParseAST"))
}

//test:slow
//test:timed
func TestEventsAreHandledWhileALargeBinaryIsNamed(t *testing.T) {
	const blocksPerStep, blockBytes = 100, 64
	program := workload.Start(t, "growth", "fifo_cache")
	r := sampleChildren(t, rig.ExactHeap, func(c *rig.Settings) { c.Heap.MinSize, c.Heap.MaxSize = blockBytes, blockBytes })
	clang := compile(t, "#include <map>\nint f(std::map<int, int> m) { return m[1]; }")

	collected := make(chan *profile.Snapshot, 1)
	go func() {
		snapshot, _, _ := r.Collect(t.Context())
		collected <- snapshot
	}()
	var steps, whileNaming int
	var handled []time.Time
	for len(collected) == 0 {
		program.Step()
		steps++
		r.Do(func() {
			if len(collected) == 0 {
				handled = append(handled, time.Now())
			}
		})
	}
	snapshot := <-collected
	// The interval ends under the event lock, and naming follows.
	for _, at := range handled {
		if at.After(snapshot.End) {
			whileNaming++
		}
	}
	first, second := rig.Figures{Processes: snapshot.Processes}, r.Take()
	t.Logf("%d allocations were handled while clang was named", whileNaming*blocksPerStep)
	assert.Positive(t, first.Of(clang).Under("samples", "clang::ParseAST"))
	assert.Greater(t, whileNaming, 2, "naming holds up the events")
	assert.Equal(t, steps*blocksPerStep, first.Under("alloc_objects", "fifo_cache")+second.Under("alloc_objects", "fifo_cache"))
	assert.Empty(t, second.Lost())
}

//test:arm64
//test:slow
//test:timed
func TestSamplesOfNodeAreWhole(t *testing.T) {
	const script = `
		function countWords(n) { const m = new Map(); for (let i = 0; i < n; i++) m.set("w" + i % 5000, i); return m.size }
		while (process.cpuUsage().user < 2e6) JSON.parse(JSON.stringify([countWords(20000)]))`
	// While V8 deoptimizes a function, its frames are taken apart.
	const least = 0.99
	t.Run("plain", func(t *testing.T) {
		r := sampleChildren(t)
		pid := complete(t, script, "node")
		assert.GreaterOrEqual(t, wholeShare(t, r.Take().Of(pid), "samples", libcEntries()), least)
	})
	t.Run("with a perf map", func(t *testing.T) {
		r := sampleChildren(t)
		pid := complete(t, script, "node", "--perf-basic-prof")
		defer os.Remove(fmt.Sprintf("/tmp/perf-%d.map", pid))
		f := r.Take().Of(pid)
		assert.GreaterOrEqual(t, wholeShare(t, f, "samples", libcEntries()), least)
		assert.Greater(t, f.Under("samples", "countWords"), f.Under("samples")/2, f.ByLeaf("samples"))
	})
}

//test:arm64
//test:slow
//test:timed
func TestSamplesOfRustAreWhole(t *testing.T) {
	path := workload.Path(t, "rustspin")
	r := sampleChildren(t)
	pid := complete(t, "\n", path)
	f := r.Take().Of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Greater(t, f.Under("samples", "rustspin::index_words"), f.Under("samples")/2)
}
