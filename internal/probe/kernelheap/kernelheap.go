// Package kernelheap samples the kernel's own allocations.
package kernelheap

import (
	"errors"

	"github.com/ebpfprof/ebpfprof/internal/leak"
	"github.com/ebpfprof/ebpfprof/internal/probe"
)

// Config configures the probe.
type Config struct {
	SampleBytes uint64
	// Leak is nil when leaks are not looked for.
	Leak *leak.Config
	// WholeHost also covers allocations outside any process.
	WholeHost  bool
	LiveBlocks int
}

// Start begins measuring.
func Start(probe.Env, Config) (probe.Probe, error) { return nil, errors.ErrUnsupported }
