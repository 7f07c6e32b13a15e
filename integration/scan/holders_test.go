package scan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// byHolder counts the blocks of one type.
func byHolder(r *scan.Result, typeName string) map[string]int {
	counts := map[string]int{}
	for _, g := range r.Groups {
		if g.Type == typeName {
			counts[g.Holder] += int(g.Blocks)
		}
	}
	return counts
}

func checkHolders(t *testing.T, variant string) {
	r := rig.NewInspector(t).Scan(finished(t, "holders-"+variant, "once", 1000).PID)
	assert.Equal(t, map[string]int{"std::map node": 1000, "billing::Invoice": 1000, "std::string buffer": 1000}, byType(r, scan.Held, "billing::open_invoices"))
	assert.Equal(t, map[string]int{"std::list node": 1000}, byType(r, scan.Held, "pending_events"))
	// Old pointers in the unused room of other containers reach a few first.
	assert.InDelta(t, 1000, byHolder(r, "Session")["Registry::instance()::registry.sessions"], 30)
	assert.InDelta(t, 1000, byHolder(r, "std::unordered_map node")["Registry::instance()::registry.owners"], 30)

	var sum int64
	for _, g := range r.Groups {
		sum += g.Bytes
	}
	assert.Equal(t, r.Heaps[walk.Glibc].LiveBytes+r.Heaps[walk.Jemalloc].LiveBytes, sum, "each byte is counted once")
}

//test:arm64
func TestAGlobalASingletonAndAThreadsOwnVariableAreNamed(t *testing.T) {
	for _, variant := range []string{"glibc", "jemalloc"} {
		t.Run(variant, func(t *testing.T) { checkHolders(t, variant) })
	}
}

func TestAListThatGrowsAtItsHeadKeepsItsHolder(t *testing.T) {
	const links = 100_000
	program, inspector := workload.Start(t, "holders-glibc", "prepend", links), rig.NewInspector(t)
	program.Step()
	program.Resume()
	for range 3 {
		assert.GreaterOrEqual(t, byHolder(inspector.Scan(program.PID), "Link")["newest"], links)
	}
}

func TestAStrippedProgramStillHasItsClassesNamed(t *testing.T) {
	r := rig.NewInspector(t).Scan(finished(t, "holders-stripped", "once", 1000).PID)
	assert.Equal(t, 1000, byType(r, scan.Held, "")["billing::Invoice"])
	holders := byHolder(r, "Session")
	assert.Len(t, holders, 1)
	for holder := range holders {
		assert.Regexp(t, `^holders-stripped\+0x[0-9a-f]+$`, holder)
	}
}
