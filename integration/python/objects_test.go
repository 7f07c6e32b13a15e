package python_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// count is that of the workload.
const count = 5000

// byHolder counts the objects of a type, under their state where they have no holder. all is their sum.
func byHolder(r *scan.Result, typeName string) (counts map[string]int, all int) {
	counts = map[string]int{}
	for _, g := range r.Groups {
		if g.Type == typeName {
			counts[strings.TrimSpace(string(g.State)+" "+g.Holder)] += int(g.Blocks)
			all += int(g.Blocks)
		}
	}
	return counts, all
}

func checkObjects(t *testing.T, python string) {
	program := start(t, python, "objects.py", "hold")
	lists, err := strconv.Atoi(program.Step())
	require.NoError(t, err)
	r := rig.NewInspector(t).Scan(program.PID)
	assert.Empty(t, r.Notes)

	items, all := byHolder(r, "__main__.Item")
	assert.Equal(t, 5*count, all)
	for _, holder := range []string{
		"__main__.STORE.entries", "__main__.SLOTTED.store.entries", "__main__.TENANTS[].entries", "__main__.remember.__defaults__", "hold.<locals>.local",
	} {
		assert.InEpsilon(t, count, items["held "+holder], 0.01, "%s in %v", holder, items)
	}
	points, all := byHolder(r, "__main__.Point")
	assert.Equal(t, 2*count, all)
	assert.InEpsilon(t, count, points["held __main__.Store.shared"], 0.01)
	assert.InEpsilon(t, count, points["held [cycles that the garbage collector has not freed]"], 0.01)
	_, all = byHolder(r, "list")
	assert.InEpsilon(t, lists, all, 0.01)

	var sum int64
	for _, g := range r.Groups {
		sum += g.Bytes
	}
	pools := r.Heaps[walk.Pymalloc]
	assert.Equal(t, r.Heaps[walk.Glibc].LiveBytes+pools.LiveBytes, sum, "each byte is counted once")
	assert.Positive(t, pools.FreeBytes)
	_, lost := r.Sum(scan.Lost)
	assert.Less(t, lost, sum/1000)
	assert.NotContains(t, fmt.Sprint(r), "secret")
}

//test:arm64
func TestObjectsAreCountedByTypeAndHolder(t *testing.T) { checkObjects(t, debian) }

// checkGrowth runs a leak beside innocent lines that make objects and tables of the same types.
func checkGrowth(t *testing.T, python, kind string, wanted profile.Evidence) {
	source, err := os.ReadFile(workload.Path(t, "objects.py"))
	require.NoError(t, err)
	line := 2 + slices.IndexFunc(strings.Split(string(source), "\n"), func(l string) bool { return strings.HasPrefix(l, "def grow_"+kind) })

	// An emulated scan takes seconds, and would never catch up with a heap that grew at full speed.
	program := start(t, python, "objects.py", "grow", kind, fmt.Sprint(rig.Sized(10, 150)))
	r := rig.Start(t, rig.Scanning, rig.PIDs(program))
	program.Resume()
	f := r.Until(300*time.Millisecond, func(f rig.Figures) (found bool) {
		for _, s := range f.Samples("leak_space") {
			require.Equal(t, wanted.Holder, s.Evidence.Holder)
			if frames := pythonFrames(s); frames != nil {
				require.Regexp(t, fmt.Sprintf(`^grow_%s .*objects.py:%d$`, kind, line), frames[0])
				found = found || s.Evidence == wanted
			}
		}
		return found
	})
	assert.Greater(t, f.Regions(profile.MemoryExplained)[profile.RegionManaged], f.Regions(profile.MemoryChange)[profile.RegionManaged]/2)
}

var inList = profile.Evidence{State: profile.Held, Type: "dict", Holder: "__main__.SEEN"}

//test:timed
//test:arm64
func TestAListThatGrowsGetsItsTypeHolderAndLine(t *testing.T) { checkGrowth(t, debian, "list", inList) }
