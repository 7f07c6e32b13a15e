package process

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPathsFromACgroupNamespaceBecomeTheHosts(t *testing.T) {
	mountPoint := t.TempDir()
	for group, members := range map[string]string{"kubepods/burstable/pod1/ours": "7\n42\n", "kubepods/burstable/pod2/other": "420\n"} {
		require.NoError(t, os.MkdirAll(filepath.Join(mountPoint, group), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(mountPoint, group, "cgroup.procs"), []byte(members), 0o644))
	}
	root := findRoot(mountPoint, 4, "/", 42)
	for shown, wanted := range map[string]string{
		"0::/\n":                               "0::/kubepods/burstable/pod1/ours\n",
		"0::/../../pod2/other\n":               "0::/kubepods/burstable/pod2/other\n",
		"0::/../../../../init.scope\n":         "0::/init.scope\n",
		"4:memory:/../../kubepods/a\n0::/..\n": "4:memory:/kubepods/a\n0::/kubepods/burstable/pod1\n",
	} {
		assert.Equal(t, wanted, withHostPaths(shown, root))
	}
	assert.Equal(t, "0::/kubepods/a\n", withHostPaths("0::/../../kubepods/a\n", ""))
}
