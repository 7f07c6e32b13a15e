package bench

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// inspectOnce adds the figures of one run of the tool to r.
func inspectOnce(b *testing.B, pid int, r results) {
	var peak strings.Builder
	cmd := onCPU(otherCPU, "/usr/bin/time", "-f", "KiB=%M", "../dist/ebpfprof", "inspect", "--format", "json", "--pid", strconv.Itoa(pid))
	cmd.Stderr = &peak
	began := time.Now()
	text, err := cmd.Output()
	require.NoError(b, err, "%s", &peak)
	r.add("s", time.Since(began).Seconds())
	r.add("CPU-s", cpuOf(cmd).Seconds())
	_, digits, _ := strings.Cut(peak.String(), "KiB=")
	kibibytes, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	require.NoError(b, err)
	r.add("MiB", kibibytes/1024)
	var result struct {
		Passes    float64
		LostBytes float64 `json:"lost_bytes"`
		Regions   []struct{ Bytes float64 }
	}
	require.NoError(b, json.Unmarshal(text, &result))
	require.Positive(b, result.LostBytes)
	r.add("passes", result.Passes)
	r.add("heap-MiB", result.Regions[0].Bytes/(1<<20))
}

// BenchmarkInspect scans a std::map of strings with random keys, in which one block in a thousand is lost: first while the program
// waits, and then while it replaces entries as fast as it can. The slowdown is against the time just before and after.
func BenchmarkInspect(b *testing.B) {
	for _, blocks := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(blocks), func(b *testing.B) {
			target := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "holders-glibc"), "large", strconv.Itoa(blocks)))
			target.Step()
			still, busy := results{}, results{}
			for range 3 {
				inspectOnce(b, target.PID, still)
			}
			target.Resume()
			speed := func() float64 { return float64(target.StepInts()[0]) }
			alone := func() float64 {
				time.Sleep(3 * time.Second)
				return speed()
			}
			for before, round := alone(), 0; round < 7; round++ {
				inspectOnce(b, target.PID, busy)
				scanned, after := speed(), alone()
				busy.add("slowdown", (before+after)/2/scanned)
				before = after
			}
			for name, values := range still {
				busy["still-"+name] = values
			}
			busy.report(b)
		})
	}
}
