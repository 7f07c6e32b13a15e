package processes_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// byLink starts a workload as Debian's redis-server is started.
func byLink(t *testing.T, name string, environment ...string) *workload.Program {
	link := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.Symlink(workload.Path(t, "heap-glibc"), link))
	cmd := exec.Command(link, "hoard", "10")
	cmd.Env = append(os.Environ(), environment...)
	return workload.StartCommand(t, cmd)
}

func TestServicesGetBetterNamesOnlyWhenAsked(t *testing.T) {
	const attributes = "OTEL_RESOURCE_ATTRIBUTES=service.name=shop,service.instance.id=blue"
	programs := []*workload.Program{byLink(t, "store"), byLink(t, "store", attributes), byLink(t, "store", attributes, "OTEL_SERVICE_NAME=till")}
	for names, wanted := range map[string][]string{
		config.NamesByExecutable: {"heap-glibc/", "heap-glibc/", "till/"}, config.NamesAuto: {"store/", "shop/blue", "till/blue"},
	} {
		f := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(programs...), func(c *rig.Settings) { c.ServiceNames = names }).Take()
		for i, program := range programs {
			p := f.Of(program.PID).Processes[0]
			assert.Equal(t, wanted[i], p.ServiceName+"/"+p.InstanceID)
		}
	}
}

func TestAPatternThatFitsOnlyALinkIsPointedOutOnce(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	byLink(t, "store")
	byLink(t, "store")
	r := rig.Start(t, rig.WithCPU, rig.Including(config.Rule{Executable: "/(store|warehouse)$"}))
	file, err := filepath.EvalSymlinks(workload.Path(t, "heap-glibc"))
	require.NoError(t, err)
	assert.Equal(t, []any{file}, r.Logged("but not the file behind it", "executable"))
}

func TestAProgramInALayerOfAnotherFilesystemIsNamedAndProbed(t *testing.T) {
	if !rig.Isolated(t) {
		return
	}
	lower, upper := mount(t, "tmpfs", ""), mount(t, "tmpfs", "")
	rig.Install(t, "heap-static", lower+"/program")
	require.NoError(t, os.Mkdir(upper+"/files", 0o755))
	require.NoError(t, os.Mkdir(upper+"/work", 0o755))
	overlay := mount(t, "overlay", "xino=on,lowerdir="+lower+",upperdir="+upper+"/files,workdir="+upper+"/work")
	f := rig.Record(t, workload.StartCommand(t, exec.Command(overlay+"/program", "hoard", "10")), rig.ExactHeap)
	assert.Equal(t, 240, f.Under("inuse_space", "kept", "hoard", "main"))
}
