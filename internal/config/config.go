// Package config declares the receiver's settings. The rest of the code reads them from
// these types directly. docs/configuration.md describes them to users.
//
// A setting is one struct field, whose tags say all there is to say about it:
//
//	Frequency int `mapstructure:"frequency" default:"19" check:"range=1..10000"`
//
// mapstructure is its key, default its value in YAML, and check one of those in checks.go.
// A rule that spans several settings goes in the checkTogether method of their struct.
//
// The receiver exports these types under aliases, so no field may be renamed or removed.
package config

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
)

// Config is the receiver's YAML.
type Config struct {
	CollectionInterval Duration `mapstructure:"collection_interval" default:"15s" check:"at_least=100ms"`
	// Include is empty to select every process. Exclude wins over it.
	Include          []Rule   `mapstructure:"include"`
	Exclude          []Rule   `mapstructure:"exclude"`
	SampleAttributes []string `mapstructure:"sample_attributes" default:"[service.name, process.pid, container.id]" check:"sample_attribute"`
	// Runtimes are those whose own frames are read.
	Runtimes []string `mapstructure:"runtimes" default:"[python, jvm, v8]" check:"one_of=python jvm v8"`
	// ReturnProbes overrides what the kernel's version says of their safety.
	ReturnProbes string `mapstructure:"return_probes" default:"auto" check:"one_of=auto safe unsafe"`
	// Storage is the ID of an extension in which verdicts survive a restart, or "".
	Storage string `mapstructure:"storage"`

	ServiceNames       string             `mapstructure:"service_names" default:"executable" check:"one_of=executable auto"`
	ResourceAttributes ResourceAttributes `mapstructure:"resource_attributes"`
	Kubernetes         Kubernetes         `mapstructure:"kubernetes"`

	CPU        CPU        `mapstructure:"cpu"`
	OffCPU     OffCPU     `mapstructure:"off_cpu"`
	Memory     Memory     `mapstructure:"memory"`
	Heap       Heap       `mapstructure:"heap"`
	Leak       Leak       `mapstructure:"leak"`
	Scan       Scan       `mapstructure:"scan"`
	ShortLived ShortLived `mapstructure:"short_lived"`
	KernelHeap KernelHeap `mapstructure:"kernel_heap"`
	CUDA       CUDA       `mapstructure:"cuda"`
	Calls      Calls      `mapstructure:"calls"`
	Symbols    Symbols    `mapstructure:"symbols"`
	Limits     Limits     `mapstructure:"limits"`
}

func (c *Config) checkTogether(p problems) {
	for i, rule := range c.Exclude {
		p.at("exclude").entry(i).at("service_name").require(rule.ServiceName == "",
			"names processes rather than matching them, so it belongs in an include rule")
	}
	p.at("cpu.enabled").require(c.CPU.Enabled || c.Memory.Enabled || c.Heap.Enabled || c.OffCPU.Enabled || c.KernelHeap.Enabled || c.CUDA.Enabled || c.Calls.Enabled(),
		"is false, and so are heap.enabled and memory.enabled, and no other probe is on: there is nothing to profile")
	p.at("short_lived.enabled").require(c.Heap.Enabled || !c.ShortLived.Enabled, "needs heap.enabled")
	p.at("heap.attach").require(c.Memory.Enabled || c.Heap.Attach != AttachGrowing, "is growing, which needs memory.enabled")
	p.at("scan.enabled").require(c.Memory.Enabled || !c.Scan.Enabled, "needs memory.enabled, which tells the processes that grow")
}

// KeepsThreadsApart reports whether samples say which thread they are from.
func (c *Config) KeepsThreadsApart() bool {
	return slices.Contains(c.SampleAttributes, otlp.ThreadID) || slices.Contains(c.SampleAttributes, otlp.ThreadName)
}

// ReadsPython reports whether stacks get Python's frames.
func (c *Config) ReadsPython() bool { return slices.Contains(c.Runtimes, "python") }

// ReadsJVM reports whether stacks get HotSpot's frames.
func (c *Config) ReadsJVM() bool { return slices.Contains(c.Runtimes, "jvm") }

// ReadsV8 reports whether stacks get those of JavaScript.
func (c *Config) ReadsV8() bool { return slices.Contains(c.Runtimes, "v8") }

// ProbesAllocators reports whether any process can get uprobes on its allocator.
func (c *Config) ProbesAllocators() bool {
	return c.Heap.Allows(SourceUprobe) && (c.Heap.Source == SourceUprobe || len(c.Include) > 0 || c.Heap.Attach == AttachGrowing)
}
