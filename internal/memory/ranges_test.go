package memory

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

func newRanges(limit *stack.Limit) *Ranges {
	return &Ranges{Heap: NewHeaps(Options{StackLimit: limit}).Open(nil, Spec{Kind: profile.HeapMmap})}
}

func inUse(r *Ranges) map[string]int64 {
	return values(endInterval(r.Heap, 0), "mmap_inuse_space")
}

func TestRangesAgreeWithATableOfPages(t *testing.T) {
	page := uint64(os.Getpagesize())
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		limit := stack.NewLimit(1 << 20)
		r, owners := newRanges(limit), map[uint64]string{}
		for now := range kernel.Time(30) {
			first, count := random.Uint64N(40), 1+random.Uint64N(12)
			owner := fmt.Sprint("stack ", random.IntN(4))
			maps := random.IntN(2) == 0
			if maps {
				require.True(t, r.Map(first*page, count*page, now, r.Site([]byte(owner), stack.Thread{})))
			} else {
				r.Unmap(first*page, count*page-1, now, now)
			}
			for p := first; p < first+count; p++ {
				delete(owners, p)
				if maps {
					owners[p] = owner
				}
			}
		}
		want := map[string]int64{}
		for _, owner := range owners {
			want[owner] += int64(page)
		}
		require.Equal(t, want, inUse(r), "seed %d", seed)

		r.Unmap(0, 100*page, 99, 99)
		require.Empty(t, inUse(r))
		require.Zero(t, limit.Used())
	}
}

func TestALateUnmapSparesWhatAnotherThreadMappedThere(t *testing.T) {
	r := newRanges(stack.NewLimit(1 << 20))
	r.Map(1<<20, 100, 1, r.Site([]byte("first"), stack.Thread{}))
	r.Map(1<<20, 200, 3, r.Site([]byte("second"), stack.Thread{}))
	r.Unmap(1<<20, 100, 2, 4)
	require.Equal(t, map[string]int64{"second": 200}, inUse(r))
}
