package engine

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience is how long a test waits for a condition before it fails.
const patience = time.Minute

// sized picks a size that suits the machine: emulation is some thirty times slower.
func sized(onHost, inVM int) int {
	if os.Getenv("EBPFPROF_TEST_VM") != "" {
		return inVM
	}
	return onHost
}

// byArchitecture picks what this machine's kernel has.
func byArchitecture(amd64, arm64 string) string {
	if runtime.GOARCH == "arm64" {
		return arm64
	}
	return amd64
}

// settings is all that a test starts the engine with.
type settings struct {
	config.Config
	Options
}

type option func(*settings)

func exactHeap(c *settings) {
	c.Heap.Enabled, c.Heap.SampleBytes, c.Heap.MaxOverheadPercent = true, 1, config.Unlimited
	c.Leak = config.Leak{Enabled: true, MinAge: 1}
	c.Limits.RingBytes, c.Limits.LiveBlocks = 16<<20, 1<<17
}

func withCPU(c *settings) {
	c.CPU.Enabled, c.CPU.Frequency = true, sized(997, 199)
	c.Limits.RingBytes = 16 << 20
}

func shortLived(maxLifetime time.Duration, byFreeStack bool) config.ShortLived {
	c := config.ShortLived{Enabled: true, MaxLifetime: config.Duration(maxLifetime)}
	if byFreeStack {
		c.Stack = "free"
	}
	return c
}

// leaksByGrowth turns verdicts on, unless another option has said what counts as leaked.
func leaksByGrowth(c *settings) {
	if !c.Leak.Enabled {
		c.Leak = config.Leak{Enabled: true, MinAge: 1, RequireGrowth: true}
	}
}

func userStacksOnly(c *settings) { c.CPU.Stacks = config.UserStacksOnly }

func including(rules ...config.Rule) option { return func(c *settings) { c.Include = rules } }

func pids(programs ...*workload.Program) option {
	return func(c *settings) {
		for _, p := range programs {
			c.Include = append(c.Include, config.Rule{PID: new(p.PID)})
		}
	}
}

func byThread(c *settings) { c.SampleAttributes = []string{otlp.ThreadID} }

// configure begins with every probe turned off.
func configure(options ...option) settings {
	c := settings{Config: *config.Default(), Options: Options{Log: zap.NewNop()}}
	c.CPU.Enabled, c.Heap.Enabled, c.Leak.Enabled = false, false, false
	// Many tests stall the profiler to fill its ring, for as long as an emulator needs.
	c.StallPatience = time.Hour
	for _, o := range options {
		o(&c)
	}
	return c
}

func (c settings) start() (*Engine, error) { return Start(c.Config, c.Options) }

// recorder is a running profiler.
type recorder struct {
	*Engine
	t    testing.TB
	logs *observer.ObservedLogs
}

func start(t testing.TB, options ...option) *recorder {
	t.Helper()
	c := configure(options...)
	require.True(t, len(c.Include) > 0 || os.Getpid() == 1, "a test profiles only what it started")
	core, logs := observer.New(zap.InfoLevel)
	c.Log = zap.New(core)
	p, err := c.start()
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _, _ = p.collect(true)
		for _, entry := range logs.All() {
			t.Log(entry.Message, entry.ContextMap())
		}
	})
	return &recorder{p, t, logs}
}

// record profiles a program from its first checkpoint to its last.
func record(t *testing.T, program *workload.Program, options ...option) figures {
	t.Helper()
	r := start(t, append(options, pids(program))...)
	program.Finish()
	return r.take()
}

// settle waits until the processes that have started by now are being profiled.
func (r *recorder) settle() { r.Settle() }

// stalled runs f while no events are read.
func (r *recorder) stalled(f func()) { r.Do(f) }

// take ends the interval, and checks that its figures make valid OTLP.
func (r *recorder) take() figures {
	r.t.Helper()
	snapshot, health, err := r.Collect(r.t.Context())
	require.NoError(r.t, err)
	encoder := otlp.Encoder{SampleAttributes: otlp.SampleAttributes()}
	for request := range encoder.Profiles(snapshot) {
		require.NoError(r.t, otlpcheck.Profiles(request))
	}
	for request := range encoder.Metrics(snapshot) {
		require.NoError(r.t, otlpcheck.Metrics(request))
	}
	return figures{snapshot.Processes, health}
}

// figures is what an interval gave.
type figures struct {
	processes []profile.Process
	health    profile.Health
}

func (f figures) where(keep func(profile.Process) bool) figures {
	f.processes = slices.DeleteFunc(slices.Clone(f.processes), func(p profile.Process) bool { return !keep(p) })
	return f
}

func (f figures) of(pid int) figures {
	return f.where(func(p profile.Process) bool { return p.PID == pid })
}

func (f figures) samples(sampleType string) (samples []profile.Sample) {
	for _, p := range f.processes {
		for _, typed := range p.Profiles {
			if typed.Type.Name == sampleType {
				samples = append(samples, typed.Samples...)
			}
		}
	}
	return samples
}

func functions(s profile.Sample) (names []string) {
	for _, frame := range s.Stack {
		for _, line := range frame.Lines {
			names = append(names, line.Function)
		}
	}
	return names
}

// under adds up the samples whose stacks have all the given functions.
func (f figures) under(sampleType string, wanted ...string) (sum int) {
	for _, s := range f.samples(sampleType) {
		names := functions(s)
		if !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }) {
			sum += int(s.Value)
		}
	}
	return sum
}

// byLeaf adds up the samples by their innermost function.
func (f figures) byLeaf(sampleType string) map[string]int {
	sums := map[string]int{}
	for _, s := range f.samples(sampleType) {
		sums[functions(s)[0]] += int(s.Value)
	}
	return sums
}

// cut returns the stacks that do not reach their thread's entry, and their share.
func (f figures) cut(sampleType string) (stacks map[string]int64, share float64) {
	stacks = map[string]int64{}
	for _, s := range f.samples(sampleType) {
		if names := functions(s); strings.HasPrefix(names[len(names)-1], "[truncated") {
			stacks[strings.Join(names[max(0, len(names)-4):], " < ")] += s.Value
			share += float64(s.Value)
		}
	}
	return stacks, share / float64(f.under(sampleType))
}

// metric adds up the data points of a metric, and reports whether there are any.
func (f figures) metric(name profile.MetricName) (sum float64, found bool) {
	for _, p := range f.processes {
		for _, m := range p.Metrics {
			if m.Name == name && m.HeapKind != profile.HeapMmap {
				sum, found = sum+float64(m.Int)+m.Float, true
			}
		}
	}
	return sum, found
}

// lost returns the causes of loss that occurred.
func (f figures) lost() map[string]int64 { return f.health.Harmful() }

// isolated runs the test again as the first process of PID and mount namespaces
// of its own. It returns true in that run, where the test's body belongs.
func isolated(t *testing.T) bool {
	t.Helper()
	if os.Getpid() == 1 {
		require.NoError(t, unix.Mount("proc", "/proc", "proc", 0, ""))
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}
