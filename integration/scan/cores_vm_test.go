//go:build vm

package scan_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

//test:arm64
func TestTheKernelsCoreEqualsTheProgramsOwnLedger(t *testing.T) {
	require.NoError(t, os.WriteFile("/proc/sys/kernel/core_pattern", []byte("/tmp/core.%p"), 0))
	program, own := startLedger(t, "glibc")
	require.NoError(t, unix.Kill(program.PID, unix.SIGABRT))
	require.Eventually(t, func() bool {
		p, _ := procfs.NewProc(program.PID)
		stat, err := p.Stat()
		return err != nil || stat.State == "Z" && stat.NumThreads == 1
	}, rig.Patience, 10*time.Millisecond)
	path := fmt.Sprint("/tmp/core.", program.PID)
	defer os.Remove(path)
	core, err := os.ReadFile(path)
	require.NoError(t, err)
	own.check(t, scanCore(t, core))

	cut := scanCore(t, core[:len(core)/2])
	assert.Empty(t, byType(cut, scan.Lost, ""), "what is missing may point to anything")
}
