package bench

import (
	"os/exec"
	"testing"
	"time"
)

// BenchmarkCollectorLoad gives the collector's own CPU time with the defaults, over
// two intervals, after a first in which it reads symbols.
func BenchmarkCollectorLoad(b *testing.B) {
	for _, c := range []struct {
		name                string
		targets, bystanders int
	}{{"1-busy", 1, 0}, {"20-busy", 20, 0}, {"1000-bystanders", 1, 1000}} {
		b.Run(c.name, func(b *testing.B) {
			for range c.bystanders {
				start(b, exec.Command("sleep", "600"))
			}
			var pids []int
			for range c.targets {
				target := hold(b, nil, hotJob("600", "2000").command(b))
				target.release()
				pids = append(pids, target.Process.Pid)
			}
			running := startCollector(b, pids)
			time.Sleep(17 * time.Second)
			running.resetLoad()
			time.Sleep(30 * time.Second)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(running.load(), "%core")
			running.finish(b, "windows")
		})
	}
}
