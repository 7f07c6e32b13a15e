package calls

import (
	"regexp"
	"strings"
)

// concept is one thing that the kernel does, under the names that it has had. Only
// the first that can be probed is, because an old name may be a wrapper of the new.
type concept struct {
	// tracepoints stand in where no function can be probed, as when it is inlined.
	functions, tracepoints []string
}

// concepts takes lines of functions and, after a bar, tracepoints.
func concepts(lines ...string) (all []concept) {
	for _, line := range lines {
		functions, tracepoints, _ := strings.Cut(line, "|")
		all = append(all, concept{strings.Fields(functions), strings.Fields(tracepoints)})
	}
	return all
}

func ext4Concepts() []concept {
	return concepts(
		"ext4_file_open",
		"ext4_file_read_iter",
		"ext4_file_write_iter",
		"ext4_sync_file | ext4_sync_file_enter",
		"ext4_truncate | ext4_truncate_enter",
		"ext4_fallocate | ext4_fallocate_enter",
		"ext4_zero_range | ext4_zero_range",
		"ext4_punch_hole | ext4_punch_hole",
		"ext4_read_folio ext4_readpage | ext4_read_folio ext4_readpage",
		"ext4_readahead",
		"ext4_writepages | ext4_writepages",
		"ext4_bio_write_folio ext4_bio_write_page",
		"ext4_write_begin | ext4_write_begin",
		"ext4_write_end | ext4_write_end",
		"ext4_journalled_write_end | ext4_journalled_write_end",
		"ext4_da_write_begin | ext4_da_write_begin",
		"ext4_da_write_end | ext4_da_write_end",
		"ext4_da_reserve_space | ext4_da_reserve_space",
		"ext4_da_update_reserve_space | ext4_da_update_reserve_space",
		"ext4_da_release_space | ext4_da_release_space",
		"ext4_mb_new_blocks | ext4_request_blocks",
		"ext4_free_blocks | ext4_free_blocks",
	)
}

func pageCacheConcepts() []concept {
	return concepts(
		"filemap_add_folio add_to_page_cache_lru | mm_filemap_add_to_page_cache",
		"folio_mark_accessed mark_page_accessed",
		"__folio_mark_dirty __set_page_dirty | writeback_dirty_folio writeback_dirty_page",
		"mark_buffer_dirty | block_dirty_buffer",
		"page_cache_sync_ra | page_cache_sync_ra",
		"page_cache_async_ra | page_cache_async_ra",
		"page_cache_ra_unbounded | page_cache_ra_unbounded",
		"filemap_alloc_folio_noprof filemap_alloc_folio __page_cache_alloc",
	)
}

// bytesFunctions matches those of the groups that return a number of bytes.
func bytesFunctions() *regexp.Regexp {
	return regexp.MustCompile(`^(vfs_(iter_|iocb_iter_)?(read|write)v?|vfs_copy_file_range|ext4_file_(read|write)_iter)$`)
}

// unsafeFunctions matches what a probe itself runs on or within, and what never returns:
// locks, RCU, tracing, BPF and its maps, clocks, reading memory, the entry code, the
// scheduler's core and the idle loop. A probe there could deadlock, or slow every CPU.
func unsafeFunctions() *regexp.Regexp {
	return regexp.MustCompile(`(^|_)(` +
		`(un|try|spin|rw|seq)?lock(dep|ref)?|mutex|rwsem|osq|s?rcu|preempt|migrate|` +
		`f?trace(r|iter|point|stub)?|tracing|k(ret)?probes?|fprobe|rethook|fgraph|bpf|btf|perf|htab|ringbuf|pcpu|` +
		`ktime|clock(source)?|tsc|pvclock|nofault|` +
		`nmi|irq(entry)?|softirq|sysvec|exc|int3|poke|idle|cpuidle|halt|panic|die` +
		`)(_|$)|^_*(switch_to|schedule$|finish_task_switch|context_switch|do_(group_)?exit|do_task_dead|make_task_dead|` +
		`.*sys_exit|.*_and_exit$|kthread_exit|mem(cpy|set|move|cmp)|ct_|lookup_nulls_elem|copy_map_value|check_and_free_fields)`)
}
