package stacks_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// cp keeps the inode of the file that it overwrites.
func TestALibraryThatIsOverwrittenAndLoadedAgainIsANewFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "libplugin.so")
	overwrite := func(with string, padding int) {
		content, err := os.ReadFile(workload.Path(t, with))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, append(content, make([]byte, padding)...), 0o600))
	}
	overwrite("libplugin-a.so", 0)
	program := workload.Start(t, "loader", 0, 2, path, path)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	program.Step()
	program.Step()
	require.Equal(t, "unloaded", program.Step())
	assert.Equal(t, 50*256, r.Take().Under("alloc_space", "work_a", "work", "main"))

	// The size differs too, for filesystems with coarse times.
	overwrite("libplugin-b.so", 1)
	program.Step()
	r.Settle()
	program.Step()
	f := r.Take()
	assert.Equal(t, 50*512, f.Under("alloc_space", "work_b", "work", "main"), f.ByLeaf("alloc_space"))
	assert.Equal(t, 50*256, f.Under("inuse_space", "work_a", "work", "main"), f.ByLeaf("inuse_space"))
}
