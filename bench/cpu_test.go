package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/report"
	"github.com/ebpfprof/ebpfprof/internal/workload"
)

// sampler starts a CPU profiler. finish stops it, and returns the CPU time that it has
// used since it was ready, with that of naming the stacks, and its peak memory in MiB.
type sampler func(b *testing.B, pid, hertz int) (finish func() (cpu time.Duration, memory float64))

func startCPUCollector(b *testing.B, pid, hertz int) *collector {
	return startCollector(b, []int{pid}, fmt.Sprintf("cpu: {frequency: %d}", hertz), "heap: {enabled: false}")
}

func sampleWithCollector(b *testing.B, pid, hertz int) func() (time.Duration, float64) {
	c := startCPUCollector(b, pid, hertz)
	return func() (time.Duration, float64) {
		held := footprintOf(b, c.Process.Pid)
		c.finish(b, "samples")
		return cpuOf(c.Cmd) - c.cpuBefore, held.peak + held.bpf
	}
}

// sampleWithPerf leaves perf its default of 8 KiB of stack, and spares it inlined calls.
func sampleWithPerf(b *testing.B, pid, hertz int) func() (time.Duration, float64) {
	data := filepath.Join(b.TempDir(), "perf.data")
	record := onCPU(otherCPU, "perf", "record", "-e", "cpu-clock", "-F", strconv.Itoa(hertz), "--call-graph", "dwarf",
		"--no-buildid", "--no-bpf-event", "-p", strconv.Itoa(pid), "-o", data)
	start(b, record)
	require.Eventually(b, func() bool {
		call, _ := os.ReadFile(fmt.Sprintf("/proc/%d/wchan", record.Process.Pid))
		return strings.Contains(string(call), "poll")
	}, time.Minute, 10*time.Millisecond)
	before := process.CPUTime(record.Process.Pid)
	return func() (time.Duration, float64) {
		stop(record, syscall.SIGINT)
		script := onCPU(otherCPU, "perf", "script", "--no-inline", "-i", data)
		stacks, err := script.Output()
		require.NoError(b, err)
		require.Contains(b, string(stacks), "cpu-clock")
		return cpuOf(record) - before + cpuOf(script), float64(script.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	}
}

// sampleWithBCC walks frame pointers, so its stacks are cut short in Debian's programs.
func sampleWithBCC(headers string) sampler {
	return func(b *testing.B, pid, hertz int) func() (time.Duration, float64) {
		var stacks strings.Builder
		cmd := bccTool(headers, "profile-bpfcc", "-f", "-F", strconv.Itoa(hertz), "-p", strconv.Itoa(pid), "600")
		cmd.Stdout = &stacks
		start(b, cmd)
		awaitSleep(b, cmd)
		before := process.CPUTime(cmd.Process.Pid)
		return func() (time.Duration, float64) {
			held := footprintOf(b, cmd.Process.Pid)
			stop(cmd, syscall.SIGINT)
			require.True(b, cmd.ProcessState.Success())
			return cpuOf(cmd) - before, held.peak + held.bpf
		}
	}
}

// interruptions returns what one sample takes from its target in seconds, for each
// profiler: the timer's interrupt and all that runs in it, BPF programs too.
func interruptions(b *testing.B, samplers map[string]sampler) map[string]float64 {
	const hertz, reading = 997, 0.1
	program := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "gaps")))
	lost := func() float64 {
		var readings []float64
		for range 9 {
			readings = append(readings, float64(program.StepInts()[0])/1e9)
		}
		return median(readings)
	}
	r, each := results{}, map[string]float64{}
	for range 3 {
		for name, sample := range samplers {
			before := lost()
			finish := sample(b, program.PID, hertz)
			r.add(name+"-µs", 1e6*(lost()-before)/(hertz*reading))
			finish()
			each[name] = median(r[name+"-µs"]) / 1e6
		}
	}
	r.report(b)
	return each
}

// profiledSeconds returns the CPU time that a recording accounts for.
func profiledSeconds(b *testing.B, path string) (seconds float64) {
	file, err := os.Open(path)
	require.NoError(b, err)
	defer file.Close()
	recording := report.NewRecording()
	require.NoError(b, report.Scan(file, recording))
	p, err := recording.Profile("samples")
	require.NoError(b, err)
	for _, sample := range p.Sample {
		seconds += float64(sample.Value[0]*p.Period) / 1e9
	}
	return seconds
}

// BenchmarkCPUProfile gives all that a CPU profile costs, in percent of the CPU time
// profiled. The profilers watch one run together. The figures at 99 Hz cover three
// intervals, and that at 19 Hz the last two, when symbols have been read.
func BenchmarkCPUProfile(b *testing.B) {
	samplers := map[string]sampler{"ebpfprof": sampleWithCollector, "perf": sampleWithPerf, "bcc": sampleWithBCC(kernelHeaders(b))}
	var perSample map[string]float64
	for _, j := range jobs() {
		b.Run(j.name, func(b *testing.B) {
			if perSample == nil {
				perSample = interruptions(b, samplers)
			}
			target := hold(b, j.environment, j.command(b, endless))
			defer func() { _ = syscall.Kill(-target.Process.Pid, syscall.SIGKILL) }()
			finishers := map[string]func() (time.Duration, float64){}
			for _, name := range []string{"bcc", "perf", "ebpfprof"} {
				finishers[name] = samplers[name](b, target.Process.Pid, 99)
			}
			slow := startCPUCollector(b, target.Process.Pid, 19)
			target.release()
			if j.name == "redis" {
				go func() { _, _ = driveRedis(target, 1<<30) }()
			}
			time.Sleep(17 * time.Second)
			slow.resetLoad()
			time.Sleep(30 * time.Second)
			steady := slow.used().Seconds() * 47 / 30
			require.NoError(b, syscall.Kill(-target.Process.Pid, syscall.SIGSTOP))
			slow.finish(b, "samples")

			profiled := profiledSeconds(b, slow.recording)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*(steady/profiled+19*perSample["ebpfprof"]), "ebpfprof-19Hz-%")
			for name, finish := range finishers {
				cpu, memory := finish()
				b.ReportMetric(100*(cpu.Seconds()/profiled+99*perSample[name]), name+"-%")
				b.ReportMetric(memory, name+"-MiB")
			}
		})
	}
}
