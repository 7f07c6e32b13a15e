package bench

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkWatching gives what the watching of 1,000 sleeping processes adds to the collector's CPU
// time. Two collectors run at once for a minute, each on a host of its own, one with memory turned off.
func BenchmarkWatching(b *testing.B) {
	for name, rule := range map[string]string{"whole-host": "", "all-included": "include: [{pid: 1}]"} {
		b.Run(name, func(b *testing.B) {
			settings := []string{rule, "heap: {source: go}"}
			with := onItsOwnHost(b, sleepers(1000), settings...)
			without := onItsOwnHost(b, sleepers(1000), append(settings, "memory: {enabled: false}")...)
			with.start(b)
			without.start(b)
			time.Sleep(35 * time.Second)
			with.resetLoad()
			without.resetLoad()
			time.Sleep(time.Minute)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(with.load()-without.load(), "%core-added")
			b.ReportMetric(without.load(), "%core-without")
			b.ReportMetric(footprintOf(b, with.Process.Pid).peak-footprintOf(b, without.Process.Pid).peak, "MiB-added")
			stop(with.Cmd, syscall.SIGTERM)
			stop(without.Cmd, syscall.SIGTERM)
		})
	}
}

// mappingArms follow the mappings of the target itself, or of a bystander.
func mappingArms(b *testing.B, pid int) map[string]func() (detach func()) {
	bystander := workload.Start(b, "regions-glibc", "pool", 4)
	following := func(pid int) func() func() {
		return func() func() {
			c := nothingFor(pid)
			c.Memory = config.Memory{Enabled: true, Stacks: config.StacksIfIncluded}
			e, err := engine.Start(c, engine.Options{Log: zap.NewNop()})
			require.NoError(b, err)
			return func() {
				snapshot, _, err := e.Stop(b.Context())
				require.NoError(b, err)
				_, followed := snapshot.Processes[0].Metrics.Part(profile.HeapLeaked, string(profile.HeapMmap))
				require.True(b, followed)
			}
		}
	}
	return map[string]func() func(){
		"empty": func() func() { return attachEmpty(b, "vm_unmapped_area", "mmap_lock_released") }, "selected": following(pid), "not-selected": following(bystander.PID),
	}
}

// BenchmarkMappingStacks gives the cost of the program that takes the stacks of new mappings.
func BenchmarkMappingStacks(b *testing.B) {
	b.Run("redis", func(b *testing.B) {
		server := hold(b, nil, redisCommand(b))
		server.release()
		alternate(b, server.Process.Pid, mappingArms(b, server.Process.Pid), func() int64 {
			const requests = 4000
			_, err := driveRedis(server, requests)
			require.NoError(b, err)
			return requests
		})
	})
	b.Run("map-loop", func(b *testing.B) {
		target := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "mmap_times"), "map_loop", "25"))
		alternate(b, target.PID, mappingArms(b, target.PID), func() int64 { return target.StepInts()[0] })
	})
}

// BenchmarkLargeProcess gives the latency of a 10 GiB process's mmap calls and page faults while its
// regions are read without a pause, and while they are not.
func BenchmarkLargeProcess(b *testing.B) {
	target := workload.StartCommand(b, onCPU(targetCPU, workload.Path(b, "mmap_times"), "large", "10240"))
	target.Step()
	report := func(name string) {
		for i, microseconds := range target.StepInts() {
			b.ReportMetric(float64(microseconds), name+[]string{"-mmap-p99.9-µs", "-mmap-max-µs", "-fault-p99.9-µs", "-fault-max-µs"}[i])
		}
	}
	report("alone")

	var done atomic.Bool
	reads := make(chan results)
	go func() {
		r := results{}
		for !done.Load() {
			began := time.Now()
			layout, _ := region.Read(region.Request{Thread: target.PID})
			r.add("read-ms", time.Since(began).Seconds()*1000)
			r.add("read-GiB", float64(layout.Resident[region.Mapped])/(1<<30))
		}
		reads <- r
	}()
	report("read")
	done.Store(true)
	(<-reads).report(b)
}
