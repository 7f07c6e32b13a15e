package e2e

import (
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestCheckSaysWhichHeapSourceAProcessWouldGet(t *testing.T) {
	preloaded := workload.Command(t, "calls", "naps")
	preloaded.Env = []string{"LD_PRELOAD=" + workload.Path(t, "libebpfprof.so")}
	for want, cmd := range map[string]*exec.Cmd{
		`uprobe\n.*allocator in \S+/libc.so.6 would be probed`: workload.Command(t, "calls", "naps"),
		`usdt\n\S+libebpfprof.so has USDT heap probes`:         preloaded,
		`go\nIt is a Go program`:                               workload.Command(t, "goheap-stripped", t.TempDir()+"/profile"),
		`none\nIt is a Go program, but .*sampling`:             workload.Command(t, "gospin", 1),
		`none\n.*Uprobes would give nothing: .*stripped`:       workload.Command(t, "heap-stripped", "busy"),
	} {
		c := newTool(t, "check", "--pid", strconv.Itoa(workload.StartCommand(t, cmd).PID))
		require.Zero(t, c.status())
		assert.Contains(t, c.stdout.String(), "yes  CPU profiles\n")
		assert.Regexp(t, `\nHeap source of pid \d+: `+want, c.stdout.String())
	}
}

func TestWithoutPrivilegesTheFixIsNamed(t *testing.T) {
	binary := copyForAnyone(t, toolBinary)
	check, record := newTool(t, "check"), newTool(t, "record", "-o", "/dev/null", "echo", "started")
	for _, c := range []*tool{check, record} {
		c.Path, c.Dir, c.SysProcAttr = binary, "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		assert.Equal(t, 1, c.status())
	}
	const fix = "this process lacks CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE: run it as root"
	assert.Contains(t, check.stdout.String(), "no   Privileges: "+fix)
	assert.Contains(t, check.stdout.String(), "?    CPU profiles: not tried\n")
	assert.Contains(t, record.stderr.String(), fix)
	assert.Empty(t, record.stdout.String())
}

func TestHelpVersionAndCompletion(t *testing.T) {
	for _, command := range []string{"record", "report", "check"} {
		assert.Regexp(t, `Examples:\n.*ebpfprof `+command, output(t, toolBinary, command, "--help"))
	}
	assert.Regexp(t, `^ebpfprof version \S+\n$`, output(t, toolBinary, "--version"))
	assert.Contains(t, output(t, toolBinary, "completion", "bash"), "__start_ebpfprof")
	assert.Contains(t, output(t, toolBinary, "__complete", "report", "--type", ""), "kernel_leak_space\n")
}
