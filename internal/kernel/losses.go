package kernel

import (
	"sync/atomic"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// Lost returns how many events the programs have dropped for one cause.
func (k *Kernel) Lost(cause bpf.SharedLoss) uint64 {
	return atomic.LoadUint64(&k.channel.Items[0].Losses[cause])
}

// Losses returns every loss counter, by the name that telemetry gives it.
func (k *Kernel) Losses() map[string]int64 {
	losses := map[string]int64{}
	for cause, name := range [bpf.SharedLossLOSS_KINDS]string{
		bpf.SharedLossLOSS_LIFECYCLE:          "process_event",
		bpf.SharedLossLOSS_PROCESS_TABLE_FULL: "process_table_full",
		bpf.SharedLossLOSS_CPU_SAMPLE:         "cpu_sample",
		bpf.SharedLossLOSS_ALLOCATION:         "allocation",
		bpf.SharedLossLOSS_FREE:               "free",
		bpf.SharedLossLOSS_LIVE_BLOCKS_FULL:   "live_blocks_full",
		bpf.SharedLossLOSS_THREAD_TABLE_FULL:  "thread_table_full",
		bpf.SharedLossLOSS_UNFINISHED_CALL:    "unfinished_call",
		bpf.SharedLossLOSS_MAPPING:            "mmap_event",
		bpf.SharedLossLOSS_CUDA_COPY:          "cuda_copy",
		bpf.SharedLossLOSS_CALL_SERIES_FULL:   "call_series_full",
	} {
		losses[name] = int64(k.Lost(bpf.SharedLoss(cause)))
	}
	return losses
}

// FreeLostAt returns when a free of a source last went unreported in a process, or
// in one that shares its entry. It is 0 for never.
func (k *Kernel) FreeLostAt(source bpf.SharedFreeSource, pid int) Time {
	times := &k.channel.Items[0].FreeLostAt[source]
	return Time(atomic.LoadUint64(&times[pid%len(times)]))
}
