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

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/testutil/recorded"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// sampler starts a CPU profiler. finish stops it, and returns the CPU time that it has
// used since it was ready, with that of naming the stacks, and its peak memory in MiB.
type sampler func(b *testing.B, pid, hertz int) (finish func() (cpu time.Duration, memory float64))

func startCPUCollector(b *testing.B, pid, hertz int) *collector {
	return startCollector(b, []int{pid}, fmt.Sprintf("cpu: {frequency: %d}", hertz), "heap: {enabled: false}")
}

func (c *collector) finishSampling(b *testing.B) (time.Duration, float64) {
	held := footprintOf(b, c.Process.Pid)
	c.finish(b, "samples")
	return cpuOf(c.Cmd) - c.cpuBefore, held.peak + held.bpf
}

func sampleWithCollector(b *testing.B, pid, hertz int) func() (time.Duration, float64) {
	c := startCPUCollector(b, pid, hertz)
	return func() (time.Duration, float64) { return c.finishSampling(b) }
}

// sampleWithPerf leaves perf its default of 8 KiB of stack. flag is for perf script.
func sampleWithPerf(flag string) sampler {
	return func(b *testing.B, pid, hertz int) func() (time.Duration, float64) {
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
			script := onCPU(otherCPU, "perf", "script", flag, "-i", data)
			stacks, err := script.Output()
			require.NoError(b, err)
			require.Contains(b, string(stacks), "cpu-clock")
			return cpuOf(record) - before + cpuOf(script), float64(script.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
		}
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
func interruptions(b *testing.B, samplers map[string]sampler, stackKiB string) map[string]float64 {
	const hertz, reading = 997, 0.1
	program := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "gaps"), stackKiB))
	lost := func() float64 {
		var readings []float64
		for range 7 {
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
	recorded.Read(b, file, recording)
	p, err := recording.Profile("samples")
	require.NoError(b, err)
	for _, sample := range p.Sample {
		seconds += float64(sample.Value[0]*p.Period) / 1e9
	}
	return seconds
}

// BenchmarkCPUProfile gives all that a CPU profile costs, in percent of the CPU time
// profiled. The profilers watch one run of 47 s together. The steady figures are of
// its last 30 s, when most symbols have been read.
func BenchmarkCPUProfile(b *testing.B) {
	samplers := map[string]sampler{"ebpfprof": sampleWithCollector, "perf": sampleWithPerf("--inline"), "bcc": sampleWithBCC(kernelHeaders(b))}
	byDepth := map[string]map[string]float64{}
	for _, j := range append(jobs(), nodeJob()) {
		b.Run(j.name, func(b *testing.B) {
			// These are above the mean depths of the jobs' stacks.
			stackKiB := map[bool]string{false: "12", true: "32"}[j.name == "clang"]
			if byDepth[stackKiB] == nil {
				byDepth[stackKiB] = interruptions(b, samplers, stackKiB)
			}
			perSample := byDepth[stackKiB]
			perSample["perf-no-inline"] = perSample["perf"]

			target := hold(b, j.environment, j.command(b, endless))
			pid := target.Process.Pid
			defer func() { _ = syscall.Kill(-pid, syscall.SIGKILL) }()
			finishers := map[string]func() (time.Duration, float64){
				"bcc": samplers["bcc"](b, pid, 99), "perf-no-inline": sampleWithPerf("--no-inline")(b, pid, 99),
			}
			// On clang, the addr2line that perf script starts is not done after four minutes.
			if j.name != "clang" {
				finishers["perf"] = samplers["perf"](b, pid, 99)
			}
			collectors := map[int]*collector{19: startCPUCollector(b, pid, 19), 99: startCPUCollector(b, pid, 99)}
			finishers["ebpfprof"] = func() (time.Duration, float64) { return collectors[99].finishSampling(b) }
			target.release()
			if j.name == "redis" {
				go func() { _, _ = driveRedis(target, 1<<30) }()
			}
			steady := map[int]time.Duration{}
			for _, phase := range []time.Duration{17 * time.Second, 30 * time.Second} {
				time.Sleep(phase)
				for hertz, c := range collectors {
					steady[hertz] = c.used() - steady[hertz]
				}
			}
			require.NoError(b, syscall.Kill(-pid, syscall.SIGSTOP))
			collectors[19].finish(b, "samples")

			profiled := profiledSeconds(b, collectors[19].recording)
			b.ReportMetric(0, "ns/op")
			for hertz, cpu := range steady {
				b.ReportMetric(100*(cpu.Seconds()/(profiled*30/47)+float64(hertz)*perSample["ebpfprof"]), fmt.Sprintf("ebpfprof-steady-%dHz-%%", hertz))
			}
			for name, finish := range finishers {
				cpu, memory := finish()
				b.ReportMetric(100*(cpu.Seconds()/profiled+99*perSample[name]), name+"-%")
				b.ReportMetric(memory, name+"-MiB")
			}
		})
	}
}
