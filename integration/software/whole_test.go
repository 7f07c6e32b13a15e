//go:build !vm || arm64

package software_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// complete runs a program to its end, and returns the pid that it had.
func complete(t *testing.T, input, name string, args ...string) int {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stdin = t.TempDir(), strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return cmd.Process.Pid
}

func requireWhole(t *testing.T, f rig.Figures, sampleType string, entries ...string) {
	t.Helper()
	require.GreaterOrEqual(t, wholeShare(t, f, sampleType, entries), 0.995)
}

// wholeShare returns the share of user stacks that are not cut and hold one of
// the functions that threads start in. A thread has no user stack during its exec
// and its exit, and before its exec a child is still the test.
func wholeShare(t *testing.T, f rig.Figures, sampleType string, entries []string) float64 {
	t.Helper()
	var whole, all int64
	others := map[string]int64{}
	for _, s := range f.Samples(sampleType) {
		names := rig.Functions(s)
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
	require.Empty(t, f.Lost())
	return float64(whole) / float64(all)
}

// libcEntries are at the root of glibc's threads and of its loader.
func libcEntries(more ...string) []string {
	return append(more, "__libc_start_main", "start_thread", "clone3", "_start", "_dl_start", "_dl_init")
}

func goEntries() []string {
	return libcEntries("runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", "runtime.morestack", "runtime.gogo", "gogo")
}

// sampleChildren samples the test's children from their first instruction.
func sampleChildren(t *testing.T, options ...rig.Option) *rig.Recorder {
	return rig.Start(t, append(options, rig.WithCPU, rig.OwnChildren, rig.LargeRing)...)
}

func sqliteArgs() []string { return []string{"-batch", "-bail", "-init", "/dev/null", ":memory:"} }

//test:arm64
func TestSamplesOfSqliteAreWhole(t *testing.T) {
	r := sampleChildren(t)
	pid := complete(t, fmt.Sprintf(`create table t as select value id, hex(randomblob(20)) name from generate_series(1, %d);
		create index by_name on t(name);
		select count(*) from t a join t b using (name) where a.name like '%%A%%';`, rig.Sized(400000, 60000)), "sqlite3", sqliteArgs()...)
	f := r.Take().Of(pid)
	requireWhole(t, f, "samples", libcEntries()...)
	assert.Positive(t, f.Under("samples", "sqlite3VdbeExec", "sqlite3_step"))
}

//test:arm64
func TestSamplesOfStrippedGoAreWhole(t *testing.T) {
	path := workload.Path(t, "gospin")
	r := sampleChildren(t)
	pid := complete(t, "\n", path, fmt.Sprint(rig.Sized(2, 6), "s"))
	f := r.Take().Of(pid)
	requireWhole(t, f, "samples", goEntries()...)
	assert.Positive(t, f.Under("samples", "runtime.mallocgc", "main.build", "runtime.goexit"))
}

// Go handles signals on a third stack, and ignores a SIGURG that it did not send.
//
//test:arm64
func TestSamplesInGosSignalHandlerAreWhole(t *testing.T) {
	program := workload.Start(t, "gospin", "1h")
	r := rig.Start(t, rig.WithCPU, rig.LargeRing, rig.PIDs(program))
	program.Resume()
	var f rig.Figures
	for deadline := time.Now().Add(rig.Patience); f.Under("samples", "runtime.sigtramp") < 50 || f.Under("samples") < 1000; {
		require.True(t, time.Now().Before(deadline), "too few samples in the handler")
		for range rig.Sized(20000, 2000) {
			require.NoError(t, unix.Kill(program.PID, unix.SIGURG))
		}
		f.Processes = append(f.Processes, r.Take().Processes...)
	}
	requireWhole(t, f, "samples", goEntries()...)
}

//test:arm64
func TestStacksCrossBetweenGoAndC(t *testing.T) {
	workload.Path(t, "cgospin")
	r := sampleChildren(t, rig.ExactHeap, func(c *rig.Settings) { c.Heap.Source = config.SourceUprobe })
	program := workload.Start(t, "cgospin")
	r.Settle()
	program.Finish()
	f := r.Take().Of(program.PID)
	requireWhole(t, f, "samples", goEntries()...)
	assert.Positive(t, f.Under("samples", "c_leaf", "c_work", "main.callC", "main.main"))
	assert.Positive(t, f.Under("samples", "main.goCallback", "c_work", "main.callC", "main.main"))
	assert.Equal(t, 4242, f.Under("inuse_space", "c_leaf", "c_work", "main.callC", "main.main"))
}
