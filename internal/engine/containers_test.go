package engine

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func install(t *testing.T, program, path string) {
	content, err := os.ReadFile(workload.Path(t, program))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, content, 0o755))
}

func mount(t *testing.T, kind, options string) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount(kind, dir, kind, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestADeletedOrReplacedProgramIsNamedFromTheRunningOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	install(t, "chains-gcc-O2", path)
	program := workload.StartCommand(t, exec.Command(path, "plain", "100"))
	require.NoError(t, os.Remove(path))
	install(t, "spin", path)
	f := record(t, program, exactHeap, withCPU)
	assert.Equal(t, 100, f.under("alloc_objects", "leaf", "plain", "main"))
	assert.Positive(t, f.under("samples", "leaf", "plain", "main"))
	assert.Equal(t, path, f.processes[0].ExecutablePath)
}

func TestContainersWithEqualPathsAndInodesAreKeptApart(t *testing.T) {
	if !isolated(t) {
		return
	}
	contain := func(root string, args ...string) *workload.Program {
		cmd := exec.Command("/program", args...)
		cmd.Dir = "/"
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS}
		return workload.StartCommand(t, cmd)
	}
	inode := func(root string) uint64 {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(root+"/program", &stat))
		return stat.Ino
	}
	first, second, layers := mount(t, "tmpfs", ""), mount(t, "tmpfs", ""), mount(t, "tmpfs", "")
	install(t, "chains-static", first+"/program")
	install(t, "heap-musl", second+"/program")
	require.Equal(t, inode(first), inode(second))
	for _, dir := range []string{"/lower", "/upper", "/work"} {
		require.NoError(t, os.Mkdir(layers+dir, 0o755))
	}
	install(t, "heap-static", layers+"/lower/program")
	overlay := mount(t, "overlay", strings.ReplaceAll("lowerdir=@/lower,upperdir=@/upper,workdir=@/work", "@", layers))

	a, b := contain(first, "plain", "100"), contain(second, "hoard", "10")
	r := start(t, exactHeap, withCPU, including(config.Rule{Executable: "/program$", Children: new(false)}))
	c := contain(overlay, "hoard", "20")
	r.settle()
	for _, program := range []*workload.Program{a, b, c} {
		program.Finish()
		program.Exit()
	}
	f := r.take()
	assert.Equal(t, map[string]int{"leaf": 1000}, f.of(a.PID).byLeaf("inuse_space"))
	assert.Positive(t, f.of(a.PID).under("samples", "leaf", "main"))
	assert.Equal(t, 240, f.of(b.PID).under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 480, f.of(c.PID).under("inuse_space", "kept", "hoard", "main"))
}

func TestEveryKeyOfARuleSelects(t *testing.T) {
	if !isolated(t) {
		return
	}
	const container = "3f4e5d6c7b8a99887766554433221100ffeeddccbbaa99887766554433221100"
	// A hierarchy with a name and no controllers affects nothing else.
	pod := mount(t, "cgroup", "none,name=ebpfprof-test") + "/kubepods-pod12345678_aaaa_bbbb_cccc_1234567890ab.slice"
	scope := pod + "/cri-containerd-" + container + ".scope"
	require.NoError(t, os.MkdirAll(scope, 0o755))
	t.Cleanup(func() { _, _ = os.Remove(scope), os.Remove(pod) })

	no := false
	for name, c := range map[string]struct{ include, exclude []config.Rule }{
		"comm":           {include: []config.Rule{{Comm: "^spin$", Children: new(false)}}},
		"executable":     {include: []config.Rule{{Executable: "/spin$", KernelThreads: &no, Children: new(false)}}},
		"command_line":   {include: []config.Rule{{CommandLine: "spin split 100$", Children: new(false)}}},
		"cgroup":         {include: []config.Rule{{Cgroup: `^/kubepods.*\.scope$`, Children: new(false)}}},
		"container_id":   {include: []config.Rule{{ContainerID: "3f4e", Children: new(false)}}},
		"exclusion wins": {include: []config.Rule{{PID: new(1)}}, exclude: []config.Rule{{Comm: "^chains", Children: new(false)}, {PID: new(1), Children: new(false)}}},
		"exclusion only": {exclude: []config.Rule{{CommandLine: "plain", Children: new(false)}, {PID: new(1), Children: new(false)}}},
	} {
		t.Run(name, func(t *testing.T) {
			launch := func() (wanted, other *workload.Program) {
				wanted = workload.Start(t, "spin", "split", 100)
				require.NoError(t, os.WriteFile(scope+"/cgroup.procs", []byte(strconv.Itoa(wanted.PID)), 0))
				return wanted, workload.Start(t, "chains-gcc-O2", "plain", 100)
			}
			early, earlyOther := launch()
			r := start(t, withCPU, func(s *settings) { s.Include, s.Exclude = c.include, c.exclude })
			late, lateOther := launch()
			r.settle()
			r.take()
			for _, program := range []*workload.Program{early, earlyOther, late, lateOther} {
				program.Finish()
			}
			f := r.take()
			assert.EqualValues(t, 2, f.health.Processes)
			assert.Empty(t, append(f.of(earlyOther.PID).samples("samples"), f.of(lateOther.PID).samples("samples")...))
			for _, program := range []*workload.Program{early, late} {
				own := f.of(program.PID)
				require.Positive(t, own.under("samples", "heavy"))
				got := own.processes[0]
				assert.Equal(t, []string{"spin", container, "12345678-aaaa-bbbb-cccc-1234567890ab"}, []string{got.ServiceName, got.ContainerID, got.PodUID})
			}
		})
	}
}

func TestTheServiceIsNamedByTheRuleThenTheEnvironment(t *testing.T) {
	launch := func() *workload.Program {
		cmd := workload.Command(t, "heap-glibc", "hoard")
		cmd.Env = []string{"A=b", "OTEL_SERVICE_NAME=from\xffenvironment"}
		return workload.StartCommand(t, cmd)
	}
	named, unnamed := launch(), launch()
	f := start(t, exactHeap, including(config.Rule{PID: new(named.PID), ServiceName: "shop", Children: new(false)}, config.Rule{PID: new(unnamed.PID), Children: new(false)})).take()
	assert.Equal(t, "shop", f.of(named.PID).processes[0].ServiceName)
	assert.Equal(t, "from\xffenvironment", f.of(unnamed.PID).processes[0].ServiceName)
}

func TestUprobesGoOnEveryProcessOnlyWhenForced(t *testing.T) {
	if !isolated(t) {
		return
	}
	for _, force := range []bool{false, true} {
		program := workload.Start(t, "heap-glibc", "hoard", 10)
		r := start(t, exactHeap, func(c *settings) {
			if force {
				c.Heap.Source = "uprobe"
			}
		})
		assert.Equal(t, force, workload.Breakpoints(t, program.PID) > 0)
		program.Finish()
		_, traced := r.take().of(program.PID).metric(profile.HeapInUse)
		assert.Equal(t, force, traced)
	}
}
