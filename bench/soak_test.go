//go:build soak

package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// resident is a program that goes on to its next checkpoint when it is told to.
type resident struct {
	*exec.Cmd
	input io.Writer
}

func settle(b *testing.B, kind *exec.Cmd, path string) resident {
	r := resident{Cmd: &exec.Cmd{Path: path, Args: kind.Args, Env: kind.Env}}
	var err error
	r.input, err = r.StdinPipe()
	require.NoError(b, err)
	require.NoError(b, r.Start())
	return r
}

func (r resident) step() { _, _ = io.WriteString(r.input, "\n") }

// churner replaces one of a dozen programs at each turn. Each is a file of its own.
type churner struct {
	kinds   []*exec.Cmd
	running [12]resident
	dir     string
	turns   int
}

func newChurner(b *testing.B) *churner {
	with := func(variable string, cmd *exec.Cmd) *exec.Cmd {
		cmd.Env = []string{variable}
		return cmd
	}
	libraries := "LD_LIBRARY_PATH=" + filepath.Dir(workload.Path(b, "calls"))
	c := &churner{dir: b.TempDir(), kinds: []*exec.Cmd{
		workload.Command(b, "heap-jemalloc", "hoard", 100),
		workload.Command(b, "processes", "churn", 5),
		workload.Command(b, "goheap-stripped", os.DevNull),
		with("LD_PRELOAD="+workload.Path(b, "libebpfprof.so"), workload.Command(b, "heap-glibc", "mixed", 5000)),
		with(libraries, workload.Command(b, "cuda-shared", "everything")),
		with(libraries, workload.Command(b, "calls", "two_threads")),
	}}
	b.Cleanup(func() {
		for _, r := range c.running {
			stop(r.Cmd, syscall.SIGKILL)
		}
	})
	return c
}

func (c *churner) turn(b *testing.B) {
	slot, kind := &c.running[c.turns%len(c.running)], c.kinds[c.turns%len(c.kinds)]
	if slot.Cmd != nil {
		stop(slot.Cmd, syscall.SIGKILL)
		require.NoError(b, os.Remove(slot.Path))
	}
	content, err := os.ReadFile(kind.Path)
	require.NoError(b, err)
	path := filepath.Join(c.dir, fmt.Sprint("program", c.turns))
	require.NoError(b, os.WriteFile(path, content, 0o700))
	*slot = settle(b, kind, path)
	if c.turns++; c.turns > 4 {
		c.running[(c.turns-4)%len(c.running)].step()
	}
}

// managedLeaks are nearly idle programs with runtimes. There are five, so that every five minutes are alike.
var managedLeaks = [...][]string{
	{"python3", "-c", "import time\nkept = []\nwhile True:\n kept.extend({'n': i} for i in range(100))\n time.sleep(0.1)"},
	{"node", "-e", "const kept = []; setInterval(() => kept.push(Buffer.alloc(30000, 1)), 100)"},
	{"java", "-XX:+PerfDisableSharedMem", "testdata/Words.java", "400"},
	{"python3", "-c", "import mmap, time\nkept = []\nwhile True:\n kept.append(mmap.mmap(-1, 1 << 18))\n kept[-1].write(bytes(1 << 18))\n time.sleep(1)"},
	{"node", "-e", "const kept = []; setInterval(() => kept.push(new Array(3000).fill(0.5)), 100)"},
}

// BenchmarkSoak runs every probe for 30 minutes while programs come and go. It fails
// if the collector then holds 5% more than from minute five to ten. Its RSS may be 10% more,
// because that swings by a third with the garbage of scans.
func BenchmarkSoak(b *testing.B) {
	const turnsPerReading, readingsPerMinute, minutes = 10, 15, 30
	busy := workload.Command(b, "heap-glibc", "busy", 40)
	lasting, programs := settle(b, busy, busy.Path), newChurner(b)
	defer stop(lasting.Cmd, syscall.SIGKILL)
	workload.Start(b, "crowd", "ticking", 50).Step()
	running := newCollector(os.DevNull, []int{os.Getpid()},
		fmt.Sprintf("exclude: [{comm: ^otelcol}, {pid: %d, children: false}]", os.Getpid()),
		"service_names: auto", "resource_attributes: {service.instance.id: {enabled: true}, host.name: {enabled: true}}",
		"scan: {enabled: true}", "heap: {mmap: true, discover: true}", "short_lived: {enabled: true}", "off_cpu: {enabled: true}", "kernel_heap: {enabled: true}",
		"cuda: {enabled: true}", "calls: {groups: [syscalls, page_cache, libc]}")
	running.start(b)

	ticks := time.Tick(time.Minute / readingsPerMinute / turnsPerReading)
	var early, late footprint
	var leakers [len(managedLeaks)]*exec.Cmd
	for reading := range minutes * readingsPerMinute {
		// Each lives long enough for its verdict and its scans.
		if i := reading / readingsPerMinute % len(leakers); reading%readingsPerMinute == 0 {
			if leakers[i] != nil {
				stop(leakers[i], syscall.SIGKILL)
			}
			leakers[i] = exec.Command(managedLeaks[i][0], managedLeaks[i][1:]...)
			start(b, leakers[i])
		}
		for range turnsPerReading {
			<-ticks
			programs.turn(b)
			lasting.step()
		}
		held, minute := footprintOf(b, running.Process.Pid), reading/readingsPerMinute
		if reading%readingsPerMinute == 0 {
			fmt.Printf("minute %d: %+.1f\n", minute, held)
		}
		if sum := map[int]*footprint{1: &early, minutes/5 - 1: &late}[minute/5]; sum != nil {
			const readings = 5 * readingsPerMinute
			sum.resident += held.resident / readings
			sum.bpf += held.bpf / readings
			sum.descriptors += held.descriptors / readings
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(running.load(), "%core")
	for name, f := range map[string]struct{ early, late, atMost float64 }{
		"rss":         {early.resident, late.resident, 1.1},
		"maps":        {early.bpf, late.bpf, 1.05},
		"descriptors": {early.descriptors, late.descriptors, 1.05},
	} {
		b.Logf("%s: %.1f, then %.1f", name, f.early, f.late)
		assert.Less(b, f.late, f.atMost*f.early, name)
	}
	stop(running.Cmd, syscall.SIGTERM)
	assert.True(b, running.ProcessState.Success())
}
