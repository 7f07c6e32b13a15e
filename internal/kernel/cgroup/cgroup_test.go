package cgroup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tree(t *testing.T, files map[string]string) (top string) {
	top = t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Join(top, filepath.Dir(name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(top, name), []byte(content+"\n"), 0o644))
	}
	return top
}

func TestAProcessCountsTowardsEachAncestorThatKeepsFigures(t *testing.T) {
	top := tree(t, map[string]string{"pods/memory.max": "max", "pods/shop/memory.max": "100", "pods/shop/worker/cgroup.procs": ""})
	for _, c := range []struct{ root, path string }{{"/", "/pods/shop/worker"}, {"/../..", "/../../pods/shop/worker"}} {
		groups, err := find([]procfs.Cgroup{{Path: c.path}}, []*procfs.MountInfo{{FSType: "cgroup2", Root: c.root, MountPoint: top}})
		require.NoError(t, err)
		assert.Equal(t, []Group{{directory: top + "/pods/shop"}, {directory: top + "/pods"}, {}}, groups)
	}
}

func TestACgroupOutsideTheMountIsHiddenAndNotTakenForTheHost(t *testing.T) {
	for _, c := range []struct{ root, path string }{{"/", "/../other"}, {"/pods/shop", "/pods/shopping"}} {
		_, err := find([]procfs.Cgroup{{Path: c.path}}, []*procfs.MountInfo{{FSType: "cgroup2", Root: c.root, MountPoint: t.TempDir()}})
		assert.ErrorIs(t, err, ErrHidden, c.path)
	}
}

func TestCachesAreNotUsedAndSwapRaisesTheLimit(t *testing.T) {
	host := Usage{freeSwap: 500}
	two, err := Group{directory: tree(t, map[string]string{
		"memory.stat": "anon 100\nfile 7000\nshmem 20\nkernel 53\nslab_reclaimable 50\nsock 4", "memory.max": "1000", "memory.swap.current": "60", "memory.swap.max": "200",
	})}.Read(host)
	require.NoError(t, err)
	assert.Equal(t, Usage{Used: 187, Limit: 1200, Tmpfs: 20, Kernel: 7}, two)

	one, err := Group{version1: true, directory: tree(t, map[string]string{
		"memory.stat": "total_cache 7000\ntotal_rss 100\ntotal_shmem 20\ntotal_swap 60", "memory.limit_in_bytes": "1000", "memory.kmem.usage_in_bytes": "53",
	})}.Read(host)
	require.NoError(t, err)
	assert.Equal(t, Usage{Used: 180, Limit: 1560, Tmpfs: 20, Kernel: 53}, one)
}
