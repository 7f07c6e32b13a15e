package scan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// ledger is what the workload of that name says of its heap.
type ledger struct{ blocks, bytes, used, unused int64 }

func startLedger(t *testing.T, variant string) (*workload.Program, ledger) {
	program := workload.Start(t, "ledger-"+variant, rig.Sized(20000, 3000))
	own := program.StepInts()
	return program, ledger{own[0], own[1], own[2], own[3]}
}

func (l ledger) check(t *testing.T, r *scan.Result) {
	t.Helper()
	var kept ledger
	for _, g := range r.Groups {
		if g.Root == "kept" {
			kept.blocks, kept.bytes = kept.blocks+g.Blocks, kept.bytes+g.Bytes
		}
	}
	assert.Equal(t, []int64{l.blocks, l.bytes}, []int64{kept.blocks, kept.bytes})
	assert.True(t, r.KnowsLost)
	assert.Empty(t, byType(r, scan.Lost, ""))
	assert.Empty(t, r.Notes)

	// Both allocators count what threads have cached as in use, and glibc its headers too.
	if h := r.Heaps[walk.Jemalloc]; h.LiveBlocks > 0 {
		assert.InEpsilon(t, l.used, h.LiveBytes+h.CachedBytes, 0.01)
	} else {
		h = r.Heaps[walk.Glibc]
		assert.InEpsilon(t, l.used, h.LiveBytes+h.CachedBytes+8*h.LiveBlocks, 0.01)
		assert.InEpsilon(t, l.unused, h.FreeBytes-h.CachedBytes, 0.01)
	}
}

func checkLedgers(t *testing.T, variants ...string) {
	for _, variant := range variants {
		t.Run(variant, func(t *testing.T) {
			program, own := startLedger(t, variant)
			stop(t, program.PID)
			own.check(t, rig.NewInspector(t).Scan(program.PID))
		})
	}
}

//test:arm64
func TestBlocksEqualTheProgramsOwnLedger(t *testing.T) {
	checkLedgers(t, "glibc", "jemalloc", "static")
}

func TestACorruptHeapGivesAPartialAnswerThatSaysSo(t *testing.T) {
	program, own := startLedger(t, "glibc")
	require.Equal(t, "corrupt", program.Step())
	stop(t, program.PID)
	r := rig.NewInspector(t).Scan(program.PID)
	require.Len(t, r.Notes, 1)
	assert.Contains(t, r.Notes[0], "partial")
	assert.Positive(t, r.Heaps[walk.Glibc].TornBytes)
	assert.InEpsilon(t, own.blocks, r.Heaps[walk.Glibc].LiveBlocks, 0.02, "the walk goes on after each tear")
}

func TestAHeapThatIsTooLargeGetsTotalsAndTheNameOfTheKey(t *testing.T) {
	program, inspector := finished(t, "holders-glibc", "once", rig.Sized(100000, 30000)), rig.NewInspector(t)
	inspector.MaxBytes = 1 << 20
	r := inspector.Scan(program.PID)
	assert.Contains(t, r.Notes[0], "limits.scan_bytes")
	assert.False(t, r.KnowsLost)
	assert.Equal(t, rig.Sized(100000, 30000), byType(r, scan.Unknown, "")["Session"])
}

func TestAnAllocatorThatCannotBeWalkedIsSaidToBe(t *testing.T) {
	program, _ := startLedger(t, "tcmalloc")
	r := rig.NewInspector(t).Scan(program.PID)
	assert.False(t, r.KnowsLost)
	assert.Contains(t, r.Notes[0], "No heap was found that could be walked")
}

func TestFreeMemoryThatIsResidentIsCalledFree(t *testing.T) {
	program := finished(t, "lost-glibc", "fragments")
	h := rig.NewInspector(t).Scan(program.PID).Heaps[walk.Glibc]
	assert.InEpsilon(t, 20<<20, h.ResidentFreeBytes, 0.02)
	assert.Less(t, h.LiveBytes, int64(200<<10))
}
