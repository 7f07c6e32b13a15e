package processes_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const (
	profilerUser, targetUser = 65534, 65533
	// targetsVariable has the pids for a test that is run again without root.
	targetsVariable = "EBPFPROF_TEST_TARGETS"
)

// outcome is what a profiler without root said, and which of its figures were right.
type outcome struct {
	Said  string
	Works map[string]bool
}

// profileWithoutRoot is the part of the test that runs as profilerUser.
func profileWithoutRoot(t *testing.T, targets string) {
	c := rig.Configure(rig.EveryProbe, rig.ExactHeap, rig.WithCPU, rig.KernelHeap(4096), rig.Symbols("libjob", "^job_step$"))
	for field := range strings.FieldsSeq(targets) {
		pid, _ := strconv.Atoi(field)
		c.Include = append(c.Include, config.Rule{PID: new(pid), Children: new(false)})
	}
	core, logs := observer.New(zap.WarnLevel)
	c.Log = zap.New(core)
	p, err := c.Start()
	for _, checkpoint := range []string{"ready", map[bool]string{true: "started"}[err == nil]} {
		fmt.Println(checkpoint)
		_, _ = os.Stdin.Read(make([]byte, 1))
	}
	result := outcome{Said: fmt.Sprint(err)}
	if err == nil {
		snapshot, _, _ := p.Stop(t.Context())
		f := rig.Figures{Processes: snapshot.Processes}
		heap := func(i int) rig.Figures { return f.Of(*c.Include[i].PID) }
		result.Works = map[string]bool{
			"cpu":                       f.Under("samples", "heavy", "main") > 0,
			"off_cpu":                   f.Under("off_cpu", "main") > 0,
			"kernel names":              slices.ContainsFunc(f.Samples("off_cpu"), endsInNamedKernelCode),
			"uprobe":                    heap(0).Under("inuse_space", "kept", "main") == 240,
			"go":                        f.Under("alloc_space", "main.leak") > 0,
			"cuda":                      f.Under("cuda_alloc_objects", "everything", "main") == 11,
			"kernel_heap":               f.Under("kernel_alloc_space") > 0,
			"syscalls":                  f.Calls(profile.GroupSyscalls).Counts()["getppid"] > 0,
			"functions":                 f.Calls(profile.GroupFunctions).Counts()["job_step"] > 0,
			"service name":              len(heap(0).Processes) > 0 && heap(0).Processes[0].ServiceName == "shop",
			"usdt of a deleted library": heap(1).Under("inuse_space", "kept", "main") == 240 && slices.Contains(heap(1).Sources(), "usdt"),
		}
	}
	for _, entry := range logs.All() {
		result.Said += fmt.Sprint("\n", entry.Message, entry.ContextMap())
	}
	require.NoError(t, json.NewEncoder(os.Stdout).Encode(result))
}

func endsInNamedKernelCode(s profile.Sample) bool {
	return s.Stack[0].Kind == profile.FrameKernel && rig.Functions(s)[0] != "[kernel]"
}

// runAs reaches the program through a descriptor, since its path may be closed to the user.
func runAs(t *testing.T, user uint32, cmd *exec.Cmd, capabilities ...uintptr) *workload.Program {
	binary, err := os.Open(cmd.Path)
	require.NoError(t, err)
	defer binary.Close()
	cmd.Path, cmd.ExtraFiles, cmd.Dir = "/proc/self/fd/3", []*os.File{binary}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}, AmbientCaps: capabilities}
	return workload.StartCommand(t, cmd)
}

// profileWith profiles another user's programs, whose libraries only that user can read.
func profileWith(t *testing.T, capabilities []uintptr) (result outcome) {
	home, err := os.MkdirTemp("/tmp", "home") //nolint:usetesting // Only root can enter that of a test.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	require.NoError(t, os.Chown(home, targetUser, targetUser))
	launch := func(environment, name string, args ...any) *workload.Program {
		cmd := workload.Command(t, name, args...)
		cmd.Env = []string{environment}
		return runAs(t, targetUser, cmd)
	}
	workload.Path(t, "calls")
	workload.Path(t, "cuda-shared")
	for _, library := range []string{"libebpfprof.so", "libjob.so", "libcudart.so.13", "libcuda.so.1"} {
		rig.Install(t, library, filepath.Join(home, library))
	}
	sampled := workload.Command(t, "heap-glibc", "hoard", 10)
	sampled.Env = []string{"LD_PRELOAD=" + home + "/libebpfprof.so", "EBPFPROF_SAMPLE_BYTES=1"}
	targets := []*workload.Program{
		launch("OTEL_SERVICE_NAME=shop", "heap-glibc", "hoard", 10), runAs(t, targetUser, sampled),
		launch("A=b", "spin", "split", 100), launch("LD_LIBRARY_PATH="+home, "calls", "phases"),
		launch("LD_LIBRARY_PATH="+home, "cuda-shared", "everything"),
	}
	inGo := launch("A=b", "goheap-plain", home+"/heap.pprof")
	require.NoError(t, os.Remove(home+"/libebpfprof.so"))

	self, err := os.Executable()
	require.NoError(t, err)
	cmd, list := exec.Command(self, "-test.run=^TestLeastPrivilege$"), ""
	for _, target := range append(targets, inGo) {
		list += fmt.Sprint(target.PID, " ")
	}
	cmd.Env = append(os.Environ(), targetsVariable+"="+list)
	profiler := runAs(t, profilerUser, cmd, capabilities...)
	if profiler.Step() == "started" {
		for _, target := range targets {
			target.Finish()
		}
		inGo.Step()
	}
	require.NoError(t, json.Unmarshal([]byte(profiler.Step()), &result))
	return result
}

func (o outcome) broken() (names []string) {
	for name, works := range o.Works {
		if !works {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

//test:slow
func TestLeastPrivilege(t *testing.T) {
	if targets := os.Getenv(targetsVariable); targets != "" {
		profileWithoutRoot(t, targets)
		return
	}
	least := leastCapabilities()
	for i, name := range []string{"CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"} {
		assert.Contains(t, profileWith(t, without(least, least[i])).Said, "lacks "+name+":")
	}
	if os.Getenv("EBPFPROF_TEST_VM") != "" {
		// Debian's kernels start at 3, which upstream does not have.
		const paranoid = "/proc/sys/kernel/perf_event_paranoid"
		assert.Contains(t, profileWith(t, least).Said, "grant CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2")
		require.NoError(t, os.WriteFile(paranoid, []byte("2"), 0))
	}
	leastThatWorks(t)
}

// leastThatWorks adds CAP_SYS_ADMIN only if the profiler asks for it.
func leastThatWorks(t *testing.T) []uintptr {
	capabilities := leastCapabilities()
	got := profileWith(t, capabilities)
	if strings.Contains(got.Said, "grant CAP_SYS_ADMIN") {
		t.Log(got.broken(), got.Said)
		capabilities = append(capabilities, unix.CAP_SYS_ADMIN)
		got = profileWith(t, capabilities)
	}
	require.NotEmpty(t, got.Works, got.Said)
	require.Empty(t, got.broken(), got.Said)
	return capabilities
}

func without(capabilities []uintptr, one uintptr) []uintptr {
	return slices.DeleteFunc(slices.Clone(capabilities), func(c uintptr) bool { return c == one })
}

func leastCapabilities() []uintptr {
	return []uintptr{unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_SYS_PTRACE, unix.CAP_DAC_READ_SEARCH, unix.CAP_CHECKPOINT_RESTORE, unix.CAP_SYSLOG}
}
