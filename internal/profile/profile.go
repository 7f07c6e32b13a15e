// Package profile is the plain data model between the profiler and the
// encoders. It holds named frames and finished figures, and no handles.
package profile

import "time"

// Snapshot is everything that one collection interval produced.
type Snapshot struct {
	Start, End time.Time
	Processes  []Process
}

// Process holds the figures of one process.
//
// Its strings, and those of its frames, come from targets: they may hold any
// bytes and be of any length.
type Process struct {
	// PID is the id in the collector's PID namespace. It is 0 for the merged
	// short-lived processes of one service.
	PID            int
	ServiceName    string
	ExecutableName string
	ExecutablePath string
	ContainerID    string
	PodUID         string
	Pod            Pod
	// InstanceID is the one that the process has declared, if any.
	InstanceID string
	// Since is when the cumulative metrics started counting.
	Since time.Time
	// Until is the time of these figures when that is before the snapshot's
	// End, because the process exited or executed another program. Otherwise it
	// is zero.
	Until time.Time

	Profiles []Profile
	Metrics  Metrics
	Calls    []Call
	// Blocks is the live ones, and Events the allocations and frees of the interval.
	// Both are in no order, and empty unless they were asked for. OTLP does not carry them.
	Blocks, Events []Block
}

// Pod has the names that Kubernetes has for a container, or none.
type Pod struct{ Name, Namespace, Container string }

// Profile is the samples of one type.
type Profile struct {
	Type Type
	// Period is the sampling period, in Type.PeriodUnit.
	Period int64
	// HeapSource says how a heap profile was measured. It is empty for others.
	HeapSource string
	Samples    []Sample
}

// Sample is a value charged to a stack. Several samples may have equal stacks.
type Sample struct {
	// Stack is leaf first. Samples may share a stack, so it must not be changed.
	Stack []*Frame
	// ThreadID and ThreadName are zero where threads are not told apart.
	ThreadID   int
	ThreadName string
	// Value is already scaled for sampling. Encoders leave out zeroes.
	Value    int64
	Evidence Evidence
}

// Frame is one machine-level frame, or the marker at the root of a cut stack.
type Frame struct {
	Kind FrameKind
	// Mapping is nil for code that no file backs, and for markers.
	Mapping *Mapping
	// Address is the ELF virtual address within Mapping's file. For a caller
	// it lies inside the call instruction. It is 0 for kernel frames, whose
	// addresses would give away the kernel's randomized layout.
	Address uint64
	// Lines has at least one entry, and inlined callees come first.
	Lines []Line
}

// Line is a place in the source.
type Line struct {
	// Function is the readable name. It is never empty.
	Function string
	// SystemName is the mangled name, where that differs from Function.
	SystemName string
	File       string
	Line       int
}

// Mapping describes the executable part of a file, in ELF virtual addresses,
// so that it is the same for every process that maps the file.
type Mapping struct {
	Path                 string
	Start, Limit, Offset uint64
	// The identifiers are empty when the file has none.
	GNUBuildID, GoBuildID, HTLHash string
}

// FrameKind is a value of the profile.frame.type attribute.
type FrameKind string

// The kinds of frame. Markers have the empty kind.
const (
	FrameKernel FrameKind = "kernel"
	FrameNative FrameKind = "native"
	FrameGo     FrameKind = "go"
	FrameRust   FrameKind = "rust"
	FramePython FrameKind = "cpython"
	FrameJVM    FrameKind = "jvm"
	FrameV8     FrameKind = "v8js"
)
