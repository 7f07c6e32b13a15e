//go:build vm

package calls_test

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/probe/calls"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const diskBlocks = 12

func probedBy(ways ...calls.KernelProbe) rig.Option {
	return func(c *rig.Settings) { c.KernelProbes = append([]calls.KernelProbe{}, ways...) }
}

// useDisk returns the calls of the disk scenario, up to where it has cut its file.
func useDisk(t *testing.T, options ...rig.Option) rig.Figures {
	require.NotEmpty(t, os.Getenv("EBPFPROF_TEST_VM"), "this needs the machine's ext4 disk")
	cmd := workload.Command(t, "calls", "disk", diskBlocks)
	cmd.Dir = "/disk"
	program := workload.StartCommand(t, cmd)
	r := rig.Start(t, append(options, rig.PIDs(program))...)
	program.Step()
	got := r.Take()
	program.Finish()
	return got
}

// assertCounts takes alternative names of a function with a bar between them.
func assertCounts(t *testing.T, got, want map[string]int) {
	t.Helper()
	for names, count := range want {
		sum := 0
		for name := range strings.SplitSeq(names, "|") {
			sum += got[name]
		}
		assert.Equal(t, count, sum, "%s, of %v", names, got)
	}
}

// assertFilesystem checks the functions of ext4 and the page cache. One block more
// is written than synced.
func assertFilesystem(t *testing.T, got rig.Figures) {
	t.Helper()
	ext4, cache := got.Calls(profile.GroupExt4), got.Calls(profile.GroupPageCache)
	want := map[string]int{
		"ext4_file_open": 1, "ext4_file_write_iter": diskBlocks + 1, "ext4_file_read_iter": diskBlocks,
		"ext4_da_write_begin": diskBlocks + 1, "ext4_da_write_end": diskBlocks + 1, "ext4_sync_file": diskBlocks,
		"ext4_writepages": diskBlocks, "ext4_bio_write_folio|ext4_bio_write_page": diskBlocks,
		"ext4_da_update_reserve_space": diskBlocks, "ext4_fallocate": 2, "ext4_truncate": 1,
	}
	assertCounts(t, ext4.Timed(), want)
	// These may be inlined, and then have no times.
	maps.Copy(want, map[string]int{"ext4_da_reserve_space": diskBlocks + 1, "ext4_da_release_space": 1, "ext4_zero_range": 1})
	assertCounts(t, ext4.Counts(), want)
	assert.Equal(t, map[string]int{"ext4_file_write_iter": (diskBlocks + 1) * 4096, "ext4_file_read_iter": diskBlocks * 4096}, ext4.Bytes())
	assertCounts(t, cache.Timed(), map[string]int{"__folio_mark_dirty": diskBlocks + 1, "mark_buffer_dirty": diskBlocks + 1, "page_cache_sync_ra": 1})

	// These also serve the filesystem's own blocks.
	assert.Greater(t, ext4.Counts()["ext4_mb_new_blocks"], diskBlocks)
	assert.Positive(t, ext4.Counts()["ext4_free_blocks"])
	assert.Positive(t, ext4.Counts()["ext4_readahead"])
	assert.Greater(t, cache.Counts()["filemap_add_folio"], 2*diskBlocks)
	assert.Positive(t, cache.Counts()["folio_mark_accessed"])
	assert.Empty(t, got.Lost())
}

//test:arm64
func TestEveryLayerShowsWritesAndSyncs(t *testing.T) {
	got := useDisk(t, rig.Groups(profile.GroupLibc, profile.GroupSyscalls, profile.GroupVFS, profile.GroupExt4, profile.GroupPageCache))
	assert.Equal(t, map[string]int{"open": 1, "pwrite": diskBlocks + 1, "fsync": diskBlocks, "pread": diskBlocks},
		got.Calls(profile.GroupLibc).WorkOnly().Timed())
	assert.Equal(t, map[string]int{
		"openat": 1, "pwrite64": diskBlocks + 1, "fsync": diskBlocks, "pread64": diskBlocks, "fadvise64": 1, "fallocate": 2, "ftruncate": 1,
	}, got.Calls(profile.GroupSyscalls).WorkOnly().Timed())
	// The program also writes its checkpoint.
	assertCounts(t, got.Calls(profile.GroupVFS).Counts(), map[string]int{
		"vfs_open": 1, "vfs_write": diskBlocks + 2, "vfs_fsync_range|vfs_fsync": diskBlocks, "vfs_fallocate": 2,
	})
	assert.Equal(t, diskBlocks*4096, got.Calls(profile.GroupVFS).Bytes()["vfs_read"])
	assertFilesystem(t, got)

	layers := []*profile.Call{got.Calls(profile.GroupLibc)["fsync"], got.Calls(profile.GroupSyscalls)["fsync"], got.Calls(profile.GroupExt4)["ext4_sync_file"]}
	assert.True(t, slices.IsSortedFunc(layers, func(a, b *profile.Call) int { return cmp.Compare(b.Time, a.Time) }), "each holds the time of the next")
}

func TestAKernelPatternIsProbedByFentry(t *testing.T) {
	prefix := rig.ByArchitecture("__x64_sys_", "__arm64_sys_")
	got := useDisk(t, probedBy(calls.Fentry), rig.KernelSymbols("^"+prefix+"(fsync|ftruncate)$"))
	assert.Equal(t, map[string]int{prefix + "fsync": diskBlocks, prefix + "ftruncate": 1}, got.Calls(profile.GroupFunctions).Timed())
}

//test:arm64
func TestKprobesStandInForFentry(t *testing.T) {
	assertFilesystem(t, useDisk(t, probedBy(calls.Kprobe), rig.Groups(profile.GroupExt4, profile.GroupPageCache)))
}

//test:arm64
func TestTracepointsStandInForKprobesWithoutTimes(t *testing.T) {
	got := useDisk(t, probedBy(), rig.Groups(profile.GroupVFS, profile.GroupExt4, profile.GroupPageCache))
	ext4, cache := got.Calls(profile.GroupExt4), got.Calls(profile.GroupPageCache)
	assertCounts(t, ext4.Counts(), map[string]int{
		"ext4_da_write_begin": diskBlocks + 1, "ext4_da_write_end": diskBlocks + 1, "ext4_da_reserve_space": diskBlocks + 1,
		"ext4_sync_file_enter": diskBlocks, "ext4_writepages": diskBlocks, "ext4_truncate_enter": 1, "ext4_zero_range": 1,
	})
	assertCounts(t, cache.Counts(), map[string]int{"writeback_dirty_folio": diskBlocks + 1, "block_dirty_buffer": diskBlocks + 1})
	assert.Empty(t, ext4.Timed())
	assert.Empty(t, cache.Timed())
	require.ErrorContains(t, got.Health.Trouble, "calls of vfs are not counted: this kernel allows neither fentry nor kprobes")
}

func TestAKernelPatternLeavesOutLocksAndTracing(t *testing.T) {
	program := workload.Start(t, "calls", "files", 1)
	// Without full preemption, as on Debian's arm64, the first two are inlined.
	locks := rig.ByArchitecture("_raw_spin_lock|__rcu_read_lock", "queued_spin_lock_slowpath|synchronize_rcu")
	r := rig.Start(t, rig.PIDs(program), rig.KernelSymbols("^("+locks+"|mutex_lock|bpf_prog_put|htab_map_update_elem|do_exit)$"))
	program.Finish()
	assert.Equal(t, []any{int64(6)}, r.Logged("not safe to probe", "count"))
	assert.Empty(t, r.Take().Calls(profile.GroupFunctions))
}

func TestAKernelPatternThatMatchesTooMuchIsRefused(t *testing.T) {
	_, err := rig.Configure(rig.PIDs(workload.Start(t, "calls", "files", 1)), rig.KernelSymbols("e")).Start()
	require.ErrorContains(t, err, "{kernel: e} is refused")
	require.ErrorContains(t, err, "the limit is 1000")
}
