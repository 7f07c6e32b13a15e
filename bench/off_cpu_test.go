package bench

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// watcher starts to profile a process, and returns what stops it and checks its output.
type watcher func(b *testing.B, pid int) (finish func())

func watchOffCPU(settings string) watcher {
	return func(b *testing.B, pid int) func() {
		c := startCollector(b, []int{pid}, "cpu: {enabled: false}", "heap: {enabled: false}", "memory: {enabled: false}", "off_cpu: {enabled: true, "+settings+"}")
		return func() { c.finish(b, "off_cpu") }
	}
}

// watchWithOffcputime runs either of bcc's two tools, with the collector's shortest wait.
func watchWithOffcputime(tool string) watcher {
	return func(b *testing.B, pid int) func() {
		var output strings.Builder
		cmd := onCPU(otherCPU, tool, "-p", strconv.Itoa(pid), "-m", "100", "600")
		cmd.Stdout, cmd.Stderr = &output, &output
		start(b, cmd)
		awaitSleep(b, cmd)
		return func() {
			stop(cmd, syscall.SIGINT)
			require.Contains(b, output.String(), "off_cpu (", "it saw no wait of the target")
		}
	}
}

// roundTrip returns the median time of a round trip, and its cost. A virtual CPU's
// speed changes from moment to moment, so on one CPU the cost is in units of the
// same system calls without a switch, which no profiler here slows.
func roundTrip(program *workload.Program, cpus int) (nanoseconds, cost float64) {
	r := results{}
	for range 40 {
		times := program.StepInts()
		r.add("time", float64(times[0]))
		r.add("relative", float64(times[0])/float64(times[1]))
	}
	if cpus == 1 {
		return median(r["time"]), median(r["relative"])
	}
	return median(r["time"]), median(r["time"])
}

// BenchmarkOffCPU gives the time in which two threads pass a message back and forth
// through pipes, as a ratio. A program on the scheduler's tracepoint slows every
// process, so the baselines are just before and after, with nothing attached.
func BenchmarkOffCPU(b *testing.B) {
	watchers := map[string]watcher{
		"control":           func(*testing.B, int) func() { return func() {} },
		"empty":             func(b *testing.B, _ int) func() { return attachEmpty(b, "sched_switch") },
		"defaults":          watchOffCPU(""),
		"every-wait":        watchOffCPU("min_duration: 0s, states: [interruptible, uninterruptible, runnable]"),
		"libbpf-offcputime": watchWithOffcputime("offcputime"),
	}
	if _, err := os.Stat("/sys/bus/event_source/devices/kprobe"); err == nil {
		watchers["bcc-offcputime"] = watchWithOffcputime("offcputime-bpfcc")
	} else {
		b.Log("offcputime-bpfcc is left out: this kernel has no kprobes")
	}
	for _, cpus := range []int{1, 2} {
		b.Run(fmt.Sprintf("%d-cpu", cpus), func(b *testing.B) {
			program := workload.Start(b, "off_cpu", "ping_pong", cpus)
			r := results{}
			_, before := roundTrip(program, cpus)
			for range 21 {
				for name, watch := range watchers {
					finish := watch(b, program.PID)
					_, watched := roundTrip(program, cpus)
					finish()
					nanoseconds, after := roundTrip(program, cpus)
					r.add(name, 2*watched/(before+after))
					before = after
					if name == "control" {
						r.add("baseline-ns", nanoseconds)
					}
				}
			}
			r.report(b)
		})
	}
}
