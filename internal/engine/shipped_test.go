//go:build !vm

package engine

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/profile"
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
	r := sampleChildren(t, exactHeap, func(c *settings) { c.Heap.MinSize, c.Heap.MaxSize = blockBytes, blockBytes })
	clang := compile(t, "#include <map>\nint f(std::map<int, int> m) { return m[1]; }")

	began, collected := r.IntervalStart(), make(chan *profile.Snapshot, 1)
	go func() {
		snapshot, _, _ := r.Collect(t.Context())
		collected <- snapshot
	}()
	var steps, whileNaming int
	for len(collected) == 0 {
		program.Step()
		steps++
		r.Do(func() {
			if r.IntervalStart() != began && len(collected) == 0 {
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

func TestSamplesOfRustAreWhole(t *testing.T) {
	path := workload.Path(t, "rustspin")
	r := sampleChildren(t)
	pid := complete(t, "\n", path)
	f := r.take().of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Greater(t, f.under("samples", "rustspin::index_words"), f.under("samples")/2)
}
