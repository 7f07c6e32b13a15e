package bench

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pprofile"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// writeRecording repeats an interval in which each stack has one CPU sample and one byte
// in use, until the file has the given size. It returns the number of intervals.
func writeRecording(b *testing.B, path string, stacks int, size int) (intervals int) {
	frames := make([]*profile.Frame, stacks)
	for i := range frames {
		frames[i] = &profile.Frame{Address: uint64(i), Lines: []profile.Line{{Function: fmt.Sprint("function_", i), File: "shop.c", Line: i}}}
	}
	var samples []profile.Sample
	for i := range stacks {
		samples = append(samples, profile.Sample{Value: 1, Stack: append([]*profile.Frame{frames[i]}, frames[:20]...)})
	}
	file, err := os.Create(path)
	require.NoError(b, err)
	defer file.Close()
	out, encoder := bufio.NewWriter(file), otlp.Encoder{SampleAttributes: []string{otlp.ServiceName, otlp.ProcessPID}}
	for ; size > 0; intervals++ {
		for request := range encoder.Profiles(&profile.Snapshot{
			Start: time.Unix(int64(intervals+1), 0), End: time.Unix(int64(intervals+2), 0),
			Processes: []profile.Process{{PID: 7, ServiceName: "shop", Profiles: []profile.Profile{
				{Type: profile.CPU(), Period: 1e7, Samples: samples}, {Type: profile.HeapUser.Space(profile.InUse), Period: 1, Samples: samples},
			}}},
		}) {
			line, err := (&pprofile.JSONMarshaler{}).MarshalProfiles(request)
			require.NoError(b, err)
			written, _ := out.Write(append(line, '\n'))
			size -= written
		}
	}
	require.NoError(b, out.Flush())
	return intervals
}

// BenchmarkReport gives the most memory that report takes, and its CPU time.
func BenchmarkReport(b *testing.B) {
	for _, c := range []struct{ megabytes, stacks int }{{100, 5000}, {1000, 5000}, {1000, 50000}} {
		b.Run(fmt.Sprintf("%dMB-%d-stacks", c.megabytes, c.stacks), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "recording.jsonl")
			intervals := writeRecording(b, path, c.stacks, c.megabytes*1e6)
			// A child's peak counts from its fork, so it has a small parent.
			cmd := exec.Command("/usr/bin/time", "-f", "%M", "../dist/ebpfprof", "report", path)
			var peak strings.Builder
			cmd.Stderr = &peak
			text, err := cmd.Output()
			require.NoError(b, err)
			require.Contains(b, string(text), fmt.Sprintf("samples: %d ", intervals*c.stacks))
			var kibibytes float64
			_, err = fmt.Sscan(peak.String(), &kibibytes)
			require.NoError(b, err)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(kibibytes/1024, "peak-MiB")
			b.ReportMetric(cmd.ProcessState.UserTime().Seconds()+cmd.ProcessState.SystemTime().Seconds(), "cpu-s")
		})
	}
}
