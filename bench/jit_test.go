package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const everythingOn = "heap: {discover: true}\n    scan: {enabled: true}\n    off_cpu: {enabled: true}"

func jitJobs() []job {
	return []job{
		{name: "java", cost: cpuOfWholeRun, command: func(_ *testing.B, size int) []string {
			return []string{"java", "-XX:+PerfDisableSharedMem", "testdata/Words.java", strconv.Itoa(400 * size)}
		}},
		nodeJob(),
	}
}

func nodeJob() job {
	return job{name: "node", cost: cpuOfWholeRun, command: func(_ *testing.B, size int) []string {
		return []string{"node", "testdata/words.js", strconv.Itoa(200 * size)}
	}}
}

// BenchmarkJITs is BenchmarkSlowdown for Java and Node, with every probe that shows their frames.
func BenchmarkJITs(b *testing.B) {
	const size = 20
	for _, j := range jitJobs() {
		for _, a := range []arm{
			{name: "control", size: size},
			{name: "ebpfprof", size: size, prepare: func(*testing.B) watcher {
				return func(b *testing.B, pid int) func() {
					c := startCollector(b, []int{pid}, everythingOn)
					return func() { c.finish(b, map[string]string{"java": "Words.main", "node": "v8js"}[j.name]) }
				}
			}},
		} {
			b.Run(j.name+"/"+a.name, func(b *testing.B) {
				watch := a.watcher(b)
				resolve(b, func(round int) float64 { return compare(b, j, a, watch, round) })
			})
		}
	}
}

// BenchmarkRuntimesFootprint gives what the collector takes while Python, Java and Node are busy.
func BenchmarkRuntimesFootprint(b *testing.B) {
	commands := [][]string{{"python3", "testdata/leaking.py", strconv.Itoa(4000 * endless)}}
	for _, j := range jitJobs() {
		commands = append(commands, j.command(b, endless))
	}
	var pids []int
	for _, command := range commands {
		cmd := onCPU(targetCPU, command...)
		start(b, cmd)
		pids = append(pids, cmd.Process.Pid)
	}
	c := startCollector(b, pids, "heap: {discover: true}", "scan: {enabled: true}")
	time.Sleep(time.Minute)
	f := footprintOf(b, c.Process.Pid)
	b.ReportMetric(f.peak+f.bpf, "peak-MiB")
	b.ReportMetric(f.resident+f.bpf, "MiB")
	b.ReportMetric(c.load(), "%-of-a-core")
	c.finish(b, "Words.main")
	require.NotEmpty(b, c.gauge(b, "ebpfprof.managed.used"))
}
