package bench

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// watchWithSyscount runs either of bcc's two tools.
func watchWithSyscount(tool, headers string) watcher {
	return func(b *testing.B, pid int) func() {
		var output strings.Builder
		cmd := bccTool(headers, tool, "-L", "-p", strconv.Itoa(pid))
		cmd.Stdout, cmd.Stderr = &output, &output
		start(b, cmd)
		awaitSleep(b, cmd)
		return func() {
			stop(cmd, syscall.SIGINT)
			require.Contains(b, output.String(), "getppid", "it saw no call of the target")
		}
	}
}

// BenchmarkSyscalls gives the time of the cheapest syscall while it is counted and timed.
func BenchmarkSyscalls(b *testing.B) {
	headers := kernelHeaders(b)
	watchers := map[string]watcher{
		"uncounted": func(*testing.B, int) func() { return func() {} },
		"ebpfprof": func(b *testing.B, pid int) func() {
			c := startCollector(b, []int{pid}, "cpu: {enabled: false}", "heap: {enabled: false}", "calls: {groups: [syscalls]}")
			return func() { c.finish(b, "getppid") }
		},
		"bcc":    watchWithSyscount("syscount-bpfcc", headers),
		"libbpf": watchWithSyscount("syscount", headers),
	}
	program := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "calls"), "timed_syscalls"))
	r := results{}
	for range 9 {
		round := results{}
		for name, watch := range watchers {
			finish := watch(b, program.PID)
			for range 500 {
				round.add(name, float64(program.StepInts()[0])/1000)
			}
			finish()
			r.add(name+"-ns", median(round[name]))
		}
		for _, peer := range []string{"bcc", "libbpf"} {
			r.add("ebpfprof/"+peer, median(round["ebpfprof"])/median(round[peer]))
		}
	}
	r.report(b)
}

// BenchmarkManyProbes gives how long the engine takes to start and to stop with 500
// functions of a library, each probed at its entry and its return.
func BenchmarkManyProbes(b *testing.B) {
	r := results{}
	for range 5 {
		program := workload.Start(b, "calls", "every_function")
		began := time.Now()
		c := nothingFor(program.PID)
		c.Calls.Functions = []config.FunctionPattern{{Library: "libjob", Symbol: "^job_part_"}}
		p, err := engine.Start(c, engine.Options{Log: zap.NewNop()})
		require.NoError(b, err)
		r.add("attach-s", time.Since(began).Seconds())
		program.Finish()
		began = time.Now()
		snapshot, _, err := p.Stop(b.Context())
		require.NoError(b, err)
		r.add("detach-s", time.Since(began).Seconds())
		require.Len(b, snapshot.Processes[0].Calls, 500)
	}
	r.report(b)
}
