package processes_test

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
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func mount(t *testing.T, kind, options string) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount(kind, dir, kind, 0, options))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestADeletedOrReplacedProgramIsNamedFromTheRunningOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	rig.Install(t, "chains-gcc-O2", path)
	program := workload.StartCommand(t, exec.Command(path, "plain", "100"))
	require.NoError(t, os.Remove(path))
	rig.Install(t, "spin", path)
	f := rig.Record(t, program, rig.ExactHeap, rig.WithCPU)
	assert.Equal(t, 100, f.Under("alloc_objects", "leaf", "plain", "main"))
	assert.Positive(t, f.Under("samples", "leaf", "plain", "main"))
	assert.Equal(t, path, f.Processes[0].ExecutablePath)
}

func TestContainersWithEqualPathsAndInodesAreKeptApart(t *testing.T) {
	if !rig.Isolated(t) {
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
	rig.Install(t, "chains-static", first+"/program")
	rig.Install(t, "heap-musl", second+"/program")
	require.Equal(t, inode(first), inode(second))
	for _, dir := range []string{"/lower", "/upper", "/work"} {
		require.NoError(t, os.Mkdir(layers+dir, 0o755))
	}
	rig.Install(t, "heap-static", layers+"/lower/program")
	overlay := mount(t, "overlay", strings.ReplaceAll("lowerdir=@/lower,upperdir=@/upper,workdir=@/work", "@", layers))

	a, b := contain(first, "plain", "100"), contain(second, "hoard", "10")
	r := rig.Start(t, rig.ExactHeap, rig.WithCPU, rig.Including(config.Rule{Executable: "/program$", Children: new(false)}))
	c := contain(overlay, "hoard", "20")
	r.Settle()
	for _, program := range []*workload.Program{a, b, c} {
		program.Finish()
		program.Exit()
	}
	f := r.Take()
	assert.Equal(t, map[string]int{"leaf": 1000}, f.Of(a.PID).ByLeaf("inuse_space"))
	assert.Positive(t, f.Of(a.PID).Under("samples", "leaf", "main"))
	assert.Equal(t, 240, f.Of(b.PID).Under("inuse_space", "kept", "hoard", "main"))
	assert.Equal(t, 480, f.Of(c.PID).Under("inuse_space", "kept", "hoard", "main"))
}

//test:slow
func TestEveryKeyOfARuleSelects(t *testing.T) {
	if !rig.Isolated(t) {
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
			r := rig.Start(t, rig.WithCPU, func(s *rig.Settings) { s.Include, s.Exclude = c.include, c.exclude })
			late, lateOther := launch()
			r.Settle()
			r.Take()
			for _, program := range []*workload.Program{early, earlyOther, late, lateOther} {
				program.Finish()
			}
			f := r.Take()
			assert.EqualValues(t, 2, f.Health.Processes)
			assert.Empty(t, append(f.Of(earlyOther.PID).Samples("samples"), f.Of(lateOther.PID).Samples("samples")...))
			for _, program := range []*workload.Program{early, late} {
				own := f.Of(program.PID)
				require.Positive(t, own.Under("samples", "heavy"))
				got := own.Processes[0]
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
	f := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(named.PID), ServiceName: "shop", Children: new(false)}, config.Rule{PID: new(unnamed.PID), Children: new(false)})).Take()
	assert.Equal(t, "shop", f.Of(named.PID).Processes[0].ServiceName)
	assert.Equal(t, "from\xffenvironment", f.Of(unnamed.PID).Processes[0].ServiceName)
}

func TestUprobesGoOnEveryProcessOnlyWhenForced(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	for _, force := range []bool{false, true} {
		program := workload.Start(t, "heap-glibc", "hoard", 10)
		r := rig.Start(t, rig.ExactHeap, func(c *rig.Settings) {
			if force {
				c.Heap.Source = "uprobe"
			}
		})
		assert.Equal(t, force, workload.Breakpoints(t, program.PID) > 0)
		program.Finish()
		_, traced := r.Take().Of(program.PID).Metric(profile.HeapInUse)
		assert.Equal(t, force, traced)
	}
}
