package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	exactHeap = "heap: {attach: included, source: uprobe, sample_bytes: 1, max_overhead_percent: unlimited}"

	// The answers of known.c's exact mode.
	churned, kept, keptZeroed, grown = 1000 * 100, 50 * 1001, 7 * 330, 70_000
	live                             = kept + keptZeroed + grown
)

func liveBytes() map[string]int64 {
	return map[string]int64{"keep": kept, "keep_zeroed": keptZeroed, "grow": grown}
}

func TestCPUSplitAndTotal(t *testing.T) {
	target := startProgram(t, "cpu")
	c := startCollector(t, target, "cpu: {frequency: 499}", "heap: {enabled: false}")
	clock := target.work(t).Seconds()
	c.stop(t, func(t *testing.T, r *results) {
		split := r.under(t, "samples", "heavy") / r.under(t, "samples", "light")
		sampled := r.under(t, "samples", "main") * float64(r.profile(t, "samples").Period) / 1e9
		t.Logf("split %.3f; clock %.3f s, profile %.3f s, metric %.3f s", split, clock, sampled, r.metrics["ebpfprof.cpu.time"])
		assert.InEpsilon(t, 3, split, 0.1)
		assert.InEpsilon(t, clock, sampled, 0.1)
		assert.InEpsilon(t, clock, r.metrics["ebpfprof.cpu.time"], 0.1)
	})
	assert.Contains(t, c.log.String(), "Profiling CPU at 499 Hz, memory growth in the processes that include selects")
	assert.Regexp(t, `function\n.* (heavy|spin)  .*known\.c:\d+\n`, output(t, toolBinary, "report", c.recording))
}

func TestEveryByteIsAccountedFor(t *testing.T) {
	target := startProgram(t, "exact")
	c := startCollector(t, target, exactHeap, "leak: {min_age: 500ms, require_growth: false}")
	target.work(t)
	waitFor(t, "every live block to grow old", func() bool { return c.backend.results(t).metrics["ebpfprof.heap.leaked"] >= live })

	leaked := fmt.Sprintf(`ebpfprof_heap_leaked_bytes\{ebpfprof_heap_kind="user",.*job="shop",.*process_pid="%d"\} %d\n`, target.Process.Pid, live)
	waitFor(t, "the leak to reach the Prometheus exporter", func() bool { return regexp.MustCompile(leaked).MatchString(scrape(t, c.prometheus)) })

	c.stop(t, func(t *testing.T, r *results) {
		assert.Equal(t, map[string]int64{"churn": churned, "keep": kept, "keep_zeroed": keptZeroed, "grow": 300 + grown}, r.byLeaf(t, "alloc_space"))
		assert.Equal(t, map[string]int64{"churn": 1000, "keep": 50, "keep_zeroed": 7, "grow": 2}, r.byLeaf(t, "alloc_objects"))
		for _, view := range []string{"inuse", "leak"} {
			assert.Equal(t, liveBytes(), r.byLeaf(t, view+"_space"), view)
			assert.Equal(t, map[string]int64{"keep": 50, "keep_zeroed": 7, "grow": 1}, r.byLeaf(t, view+"_objects"), view)
		}
		assert.EqualValues(t, live, r.under(t, "leak_space", "main"))
		assert.Subset(t, r.metrics, map[string]float64{
			"ebpfprof.heap.allocated": churned + 300 + live, "ebpfprof.heap.allocations": 1059,
			"ebpfprof.heap.in_use": live, "ebpfprof.heap.leaked": live,
		})
		for _, sample := range r.profile(t, "leak_space").Sample {
			assert.Subset(t, sample.Label, map[string][]string{
				"service.name": {"shop"}, "process.pid": {strconv.Itoa(target.Process.Pid)}, "ebpfprof.heap.source": {"uprobe"},
			})
		}
	})

	file := filepath.Join(t.TempDir(), "leaks.pb.gz")
	output(t, toolBinary, "report", c.recording, "--type", "leak_space", "--format", "pprof", "-o", file)
	assert.Contains(t, output(t, "go", "tool", "pprof", "-top", "-unit=bytes", file), fmt.Sprintf("100%% of %dB total", live))
}

func scrape(t *testing.T, address string) string {
	_, text := get(t, address, "/metrics", address)
	return text
}

func TestYoungBlocksOfAProcessThatExitsAreInUseButNotLeaked(t *testing.T) {
	target := startProgram(t, "exact")
	c := startCollector(t, target, exactHeap, "leak: {min_age: 1h, require_growth: false}")
	target.work(t)
	require.NoError(t, target.input.Close())
	require.NoError(t, target.Wait())
	c.stop(t, func(t *testing.T, r *results) {
		assert.Equal(t, liveBytes(), r.byLeaf(t, "inuse_space"))
		assert.Empty(t, r.byLeaf(t, "leak_space"))
		assert.Subset(t, r.metrics, map[string]float64{"ebpfprof.heap.in_use": live, "ebpfprof.heap.leaked": 0})
	})
}

// Each figure rests on 4,600 samples or more, so 10% is over six standard deviations.
func TestSampledTotals(t *testing.T) {
	const blocks = 50_000
	target := startProgram(t, "sampled")
	c := startCollector(t, target, "heap: {source: uprobe, sample_bytes: 4KiB, max_overhead_percent: unlimited}")
	target.work(t)
	c.stop(t, func(t *testing.T, r *results) {
		for name, figure := range map[string]struct{ want, got float64 }{
			"churned bytes":     {600 * blocks, r.under(t, "alloc_space", "churn")},
			"churned blocks":    {blocks, r.under(t, "alloc_objects", "churn")},
			"kept bytes":        {400 * blocks, r.under(t, "alloc_space", "keep")},
			"in-use bytes":      {400 * blocks, r.under(t, "inuse_space", "main")},
			"allocated metric":  {1000 * blocks, r.metrics["ebpfprof.heap.allocated"]},
			"allocation metric": {2 * blocks, r.metrics["ebpfprof.heap.allocations"]},
			"in-use metric":     {400 * blocks, r.metrics["ebpfprof.heap.in_use"]},
		} {
			t.Logf("%s: %+.1f%%", name, 100*(figure.got/figure.want-1))
			assert.InEpsilon(t, figure.want, figure.got, 0.1, name)
		}
		assert.EqualValues(t, 4096, r.profile(t, "alloc_space").Period)
	})
}
