package memory_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// kernelsCount returns what the regions must add up to.
func kernelsCount(t *testing.T, pid int) float64 {
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	status, err := p.NewStatus()
	require.NoError(t, err)
	return float64(status.RssAnon + status.RssShmem + status.VmSwap)
}

// assertPlaced runs a program that is some steps under way when the profiler comes. All its
// growth, before and after, must be in one region.
func assertPlaced(t *testing.T, region profile.Region, name string, args ...any) {
	program := workload.Start(t, name, args...)
	atStart := kernelsCount(t, program.PID)
	program.Step()
	program.Step()
	before := kernelsCount(t, program.PID)
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	f := grow(r, program, 4)
	after := kernelsCount(t, program.PID)
	require.Greater(t, after-before, 3.0*stepBytes)

	resident, change := f.Regions(profile.MemoryResident), f.Regions(profile.MemoryChange)
	assert.InEpsilon(t, after-before, change[region], 0.1, "%v", change)
	assert.Greater(t, resident[region], 0.9*(after-atStart), "%v", resident)
	total, _ := f.Metric(profile.MemoryResident)
	assert.InEpsilon(t, after, total, 0.05)
	assert.InDelta(t, resident[region], f.Under("resident_space", region.Frame()), 1)
	unexplained, _ := f.Metric(profile.MemoryUnexplained)
	assert.InEpsilon(t, after-before, unexplained, 0.1)
}

//test:arm64
func TestGrowthInEachKindOfRegionIsPlacedThere(t *testing.T) {
	for scenario, region := range map[string]profile.Region{
		"small_blocks": profile.RegionMalloc, "thread_arena": profile.RegionMalloc, "large_blocks": profile.RegionMalloc,
		"mappings": profile.RegionMapped, "threads": profile.RegionStacks, "unjoined": profile.RegionStacks,
		"memfd": profile.RegionShared, "global_array": profile.RegionData,
	} {
		t.Run(scenario, func(t *testing.T) { assertPlaced(t, region, "regions-glibc", scenario, stepKiB) })
	}
	t.Run("go", func(t *testing.T) {
		// Huge pages would make its heap grow in uneven steps.
		t.Setenv("GODEBUG", "disablethp=1")
		assertPlaced(t, profile.RegionManaged, "gomemory")
	})
}

func TestEachAllocatorsMemoryIsToldFromTheProgramsOwnMappings(t *testing.T) {
	for _, allocator := range []string{"jemalloc", "tcmalloc", "mimalloc", "musl"} {
		for scenario, region := range map[string]profile.Region{
			"small_blocks": profile.RegionMalloc, "large_blocks": profile.RegionMalloc, "mappings": profile.RegionMapped,
		} {
			t.Run(allocator+"/"+scenario, func(t *testing.T) { assertPlaced(t, region, "regions-"+allocator, scenario, stepKiB) })
		}
	}
	t.Run("musl/threads", func(t *testing.T) { assertPlaced(t, profile.RegionStacks, "regions-musl", "threads", stepKiB) })
}

func TestLargeBlocksAreFoundWithinAMergedMapping(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "blocks_among_mappings", stepKiB)
	program.Step()
	f := grow(rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program)), program, 3)
	resident := f.Regions(profile.MemoryResident)
	assert.InEpsilon(t, 2*stepBytes, resident[profile.RegionMalloc], 0.05)
	assert.InEpsilon(t, 2*stepBytes, resident[profile.RegionMapped], 0.05)
}

func TestPagesThatWereOnlyReadAreNoMemory(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "zeroes", stepKiB)
	f := grow(rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program)), program, 4)
	resident := f.Regions(profile.MemoryResident)
	assert.Less(t, resident[profile.RegionMapped], 0.25*stepBytes)
	assert.InEpsilon(t, 4*stepBytes, resident[profile.RegionMalloc], 0.05)
}

// It is read only once, because a slow machine has soon used up its time for reading layouts.
func TestATerabyteOfAddressesIsWeighedByWhatIsResident(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "terabyte", stepKiB)
	atStart := kernelsCount(t, program.PID)
	for range 6 {
		program.Step()
	}
	grown := kernelsCount(t, program.PID) - atStart
	require.Greater(t, grown, 5.0*stepBytes)
	resident := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program)).Take().Regions(profile.MemoryResident)
	assert.InEpsilon(t, grown, resident[profile.RegionMapped], 0.1, "%v", resident)
}

func TestAProcessWithTheMostMappingsThatItMayHaveAddsUp(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "many_mappings", stepKiB)
	program.Step()
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program))
	resident := grow(r, program, 2).Regions(profile.MemoryResident)
	// A slow machine runs out of time, and what it has not read is "other".
	assert.InEpsilon(t, kernelsCount(t, program.PID), resident[profile.RegionMapped]+resident[profile.RegionMalloc]+resident[profile.RegionOther], 0.03)
	assert.Zero(t, resident[profile.RegionManaged])
}

func TestReadingAProcessMakesNoPageResident(t *testing.T) {
	program := workload.Start(t, "regions-glibc", "pool", stepKiB)
	program.Step()
	pages := func() string {
		p, err := procfs.NewProc(program.PID)
		require.NoError(t, err)
		stat, err := p.Stat()
		require.NoError(t, err)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.PID))
		require.NoError(t, err)
		return fmt.Sprint(stat.MinFlt, regexp.MustCompile(`(?m)^(Rss|VmPTE).*`).FindAllString(string(status), -1))
	}
	require.Eventually(t, func() bool {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", program.PID))
		return strings.HasPrefix(string(call), fmt.Sprint(syscall.SYS_READ, " "))
	}, rig.Patience, time.Millisecond)
	before := pages()
	f := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.PIDs(program)).Take()
	assert.InEpsilon(t, stepBytes, f.Regions(profile.MemoryResident)[profile.RegionMapped], 0.05)
	assert.Equal(t, before, pages())
}

func TestProcessesThatEndWhileTheyAreReadGiveWhatWasRead(t *testing.T) {
	r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.OwnChildren)
	for delay := range 8 {
		program := workload.Start(t, "regions-glibc", "mappings", 8*stepKiB)
		program.Step()
		r.Settle()
		program.Step()
		time.AfterFunc(time.Duration(delay)*200*time.Microsecond, func() { _ = syscall.Kill(program.PID, syscall.SIGKILL) })
		last := r.Until(0, func(f rig.Figures) bool { return f.Of(program.PID).Metrics().End() != "" })
		assert.NoError(t, last.Health.Trouble)
		assert.GreaterOrEqual(t, last.Of(program.PID).Regions(profile.MemoryResident)[profile.RegionMapped], 7.0*stepBytes)
	}
}
