package kernelheap

import (
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// These mirror bpf/kernel_heap_table.h.
const (
	ways       = uint32(len(bpf.KernelHeapBucket{}.Addresses))
	noSlot     = math.MaxUint32
	stampShift = 10
	maxBuckets = 1 << 24
)

// table is the programs' table of live blocks, which they change at any time.
type table []bpf.KernelHeapBucket

// bucketsFor returns a power of two that leaves half of the slots vacant, so that
// few buckets are full before the limit is reached.
func bucketsFor(liveBlocks int) uint32 {
	return uint32(min(maxBuckets, 1<<bits.Len(uint(max(liveBlocks, 2048)*2/int(ways)-1))))
}

func (t table) holds(b block) bool {
	if b.slot == noSlot {
		return false
	}
	bucket, way := &t[b.slot/ways], b.slot%ways
	return atomic.LoadUint64(&bucket.Addresses[way]) == b.Address && atomic.LoadUint32(&bucket.Stamps[way]) == uint32(b.Born>>stampShift)
}

func (t table) vacate(b block) {
	if t.holds(b) {
		atomic.CompareAndSwapUint64(&t[b.slot/ways].Addresses[b.slot%ways], b.Address, 0)
	}
}
