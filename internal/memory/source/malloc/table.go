package malloc

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory"
)

// table is the kernel's record of traced heaps and of their live blocks. It is
// safe for concurrent use.
type table struct {
	blocks *ebpf.Map
	heaps  *kernel.Array[bpf.HeapHeap]

	mu         sync.Mutex
	free       []uint16
	lastSerial uint64
}

// slot is one heap's entry.
type slot struct {
	*bpf.HeapHeap
	index uint16
}

func newTable(maps *bpf.HeapMaps, trap time.Duration) (*table, error) {
	heaps, err := kernel.MapArray[bpf.HeapHeap](maps.Heaps)
	if err != nil {
		return nil, err
	}
	heaps.Items[0].TrapNs = uint64(trap)
	t := &table{blocks: maps.LiveBlocks, heaps: heaps}
	for index := len(heaps.Items) - 1; index > 0; index-- {
		t.free = append(t.free, uint16(index))
	}
	return t, nil
}

// claim returns an empty heap for a process, with no file enabled, whose traps are charged to a meter.
func (t *table) claim(id bpf.SharedProcessId, meter uint32) (*slot, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.free) == 0 {
		return nil, fmt.Errorf("the heaps of %d processes are being traced, which is the limit", len(t.heaps.Items)-1)
	}
	index := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	t.lastSerial++
	s := &slot{&t.heaps.Items[index], index}
	*s.HeapHeap = bpf.HeapHeap{Process: id, Serial: t.lastSerial, Meter: meter}
	return s, nil
}

// renew gives a heap a new serial, which voids the calls that its threads were in
// when it was last probed.
func (t *table) renew(s *slot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastSerial++
	atomic.StoreUint64(&s.Serial, t.lastSerial)
}

func (s *slot) setMode(mode bpf.HeapHeapMode) { atomic.StoreUint32((*uint32)(&s.Mode), uint32(mode)) }

// release empties a heap whose probes are detached, and frees its slot. known
// is where its blocks probably are, which spares a search of the whole table.
func (t *table) release(s *slot, known []uint64) {
	left := s.Live
	remove := func(address uint64) {
		if t.blocks.Delete(&bpf.HeapBlockKey{Address: address, Heap: s.Serial}) == nil {
			left--
		}
	}
	for _, address := range known {
		remove(address)
	}
	if left > 0 {
		rest, _ := t.blocksOf(s)
		for id := range rest {
			remove(id.Address)
		}
	}
	atomic.AddInt64(&t.heaps.Items[0].Live, left-s.Live)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.free = append(t.free, s.index)
}

// blocksOf returns the blocks that the kernel holds to be live in a heap.
func (t *table) blocksOf(s *slot) (map[memory.BlockID]bool, error) {
	const batch = 4096
	keys, times := make([]bpf.HeapBlockKey, batch), make([]uint64, batch)
	live := map[memory.BlockID]bool{}
	var cursor ebpf.MapBatchCursor
	for {
		n, err := t.blocks.BatchLookup(&cursor, keys, times, nil)
		for i, key := range keys[:n] {
			if key.Heap == s.Serial {
				live[memory.BlockID{Address: key.Address, Born: kernel.Time(times[i])}] = true
			}
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return live, nil
		} else if err != nil {
			return live, fmt.Errorf("read the table of live blocks: %w", err)
		}
	}
}
