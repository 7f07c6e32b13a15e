package bench

import (
	"testing"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// BenchmarkCUDA gives the CPU time of a cudaMalloc and its cudaFree. The stand-in
// library does next to nothing, so this is what the probes add to the real calls.
func BenchmarkCUDA(b *testing.B) {
	r := results{}
	for range 5 {
		plain := workload.Start(b, "cuda-shared", "timed", 10000000)
		r.add("untraced-ns/pair", float64(plain.StepInts()[0]))
		traced := workload.Start(b, "cuda-shared", "timed", 50000)
		c := startCollector(b, []int{traced.PID}, "cuda: {enabled: true}", "heap: {enabled: false}", "cpu: {enabled: false}")
		r.add("traced-ns/pair", float64(traced.StepInts()[0]))
		c.finish(b, "uprobe")
	}
	r.report(b)
}
