package budget_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// linkTypes counts this process's BPF links.
func linkTypes(t *testing.T) map[string]int {
	paths, err := filepath.Glob("/proc/self/fdinfo/*")
	require.NoError(t, err)
	counts := map[string]int{}
	for _, path := range paths {
		text, _ := os.ReadFile(path) // The directory's own descriptor is gone.
		if _, rest, ok := strings.Cut(string(text), "link_type:"); ok {
			counts[strings.Fields(rest)[0]]++
		}
	}
	return counts
}

func TestUprobeMultiIsUsedWhereItSeesEveryThread(t *testing.T) {
	program := workload.Start(t, "heap-glibc", "balanced", 2)
	r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
	links := linkTypes(t)
	// From Linux 6.6 to 6.9 it depends on the stable release.
	if version := r.Kernel().Features.Version; version < kernel.Release(6, 6, 0) || version >= kernel.Release(6, 10, 0) {
		assert.Equal(t, version >= kernel.Release(6, 10, 0), r.Kernel().Features.UprobeMulti)
	}
	assert.Equal(t, r.Kernel().Features.Version >= kernel.Release(6, 13, 0), r.Kernel().Features.UprobeSessions)
	assert.Equal(t, r.Kernel().Features.UprobeMulti, links["uprobe_multi"] > 0, links)
	assert.Equal(t, r.Kernel().Features.UprobeMulti, links["perf"] == 0, links)

	program.Finish()
	assert.Equal(t, 30*2, r.Take().Under("alloc_objects", "dropped", "exchange"))
}
