//go:build vm

package scan_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

func TestAPageThatIsSwappedOutMakesBlocksUnknownAndStaysOut(t *testing.T) {
	const file = "/disk/swap"
	output, err := exec.Command("sh", "-c", "dd if=/dev/zero of=$0 bs=1M count=4 && chmod 600 $0 && mkswap $0 && swapon $0", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Cleanup(func() {
		require.NoError(t, exec.Command("swapoff", file).Run())
		require.NoError(t, os.Remove(file))
	})
	program, inspector := finished(t, "lost-glibc", "swapped"), rig.NewInspector(t)
	for range 2 {
		r := inspector.Scan(program.PID)
		assert.False(t, r.KnowsLost)
		assert.Equal(t, 100, byType(r, scan.Unknown, "")["200-byte block"])
		require.Len(t, r.Notes, 1)
		assert.Contains(t, r.Notes[0], "swapped out")
	}
}
