// Package otlp encodes snapshots as OTLP profiles and metrics.
//
// The output keeps to the limits that Pyroscope enforces, which docs/backends.md
// lists and package otlpcheck verifies. It depends only on a snapshot's
// content, not on the order of its processes, profiles or samples.
package otlp

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Attribute keys.
const (
	ServiceName    = "service.name"
	ProcessPID     = "process.pid"
	ContainerID    = "container.id"
	ThreadName     = "thread.name"
	ThreadID       = "thread.id"
	ExecutableName = "process.executable.name"
	PodName        = "k8s.pod.name"
	NamespaceName  = "k8s.namespace.name"
	ContainerName  = "k8s.container.name"
	NodeName       = "k8s.node.name"
	HostName       = "host.name"
	InstanceID     = "service.instance.id"
	HeapSource     = "ebpfprof.heap.source"
	LeakEvidence   = "ebpfprof.leak.evidence"
	LeakType       = "ebpfprof.leak.type"
	LeakHolder     = "ebpfprof.leak.holder"
	FrameType      = "profile.frame.type"
	GNUBuildID     = "process.executable.build_id.gnu"
	GoBuildID      = "process.executable.build_id.go"
	HTLHash        = "process.executable.build_id.htlhash"
	// ProcessKey is on the resource of profiles and metrics alike. With the time
	// at which a profile ends or a data point was taken, it identifies one
	// snapshot of one process, however many requests that was split into.
	ProcessKey = "ebpfprof.process.key"
)

const (
	maxRequestBytes   = 1 << 20
	maxRequestSamples = 16_000
	maxStringBytes    = 2048
	// maxStackLines counts inlined calls, as a backend does once it expands them.
	maxStackLines = 1000
	// maxStackBytes leaves room for any one sample in an empty request.
	maxStackBytes = maxRequestBytes / 2
)

// SampleAttributes returns the keys that an Encoder can put on samples.
func SampleAttributes() []string {
	return []string{ServiceName, ProcessPID, ContainerID, ThreadName, ThreadID, ExecutableName, PodName, NamespaceName, ContainerName, NodeName, HostName, InstanceID}
}

// Encoder turns snapshots into requests. It keeps no state between them.
type Encoder struct {
	// SampleAttributes is a subset of what the function of that name returns.
	SampleAttributes []string
	// Version is the version of the instrumentation scope.
	Version string
	// Host is the name of the collector's host, and Node that of its node in Kubernetes, if it is known.
	Host, Node string
	// WithHost and WithInstance put host.name and service.instance.id on resources.
	WithHost, WithInstance bool
}

// instanceOf tells a service's processes from those that have the same pids elsewhere.
func (e *Encoder) instanceOf(p *profile.Process) string {
	const shortID = 12
	switch {
	case p.InstanceID != "":
		return p.InstanceID
	case p.Pod.Name != "":
		return p.Pod.Namespace + "." + p.Pod.Name + "." + p.Pod.Container
	case p.ContainerID != "" && e.Host != "":
		return e.Host + "." + p.ContainerID[:min(len(p.ContainerID), shortID)]
	}
	return e.Host
}

// clean makes text from a target valid UTF-8 of a bounded length.
func clean(text string) string {
	// This check is many times faster than the repair.
	if !utf8.ValidString(text) {
		text = strings.ToValidUTF8(text, "\uFFFD")
	}
	if len(text) <= maxStringBytes {
		return text
	}
	const ellipsis = "…"
	end := maxStringBytes - len(ellipsis)
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

func serviceName(p *profile.Process) string {
	return clean(cmp.Or(p.ServiceName, p.ExecutableName, "unknown_service"))
}

func processKey(p *profile.Process) string {
	owner := strconv.Itoa(p.PID)
	if p.PID == 0 {
		owner = p.ServiceName
	}
	return clean(fmt.Sprintf("%d/%s", p.Since.UnixNano(), owner))
}

// resource holds only strings, because Pyroscope refuses a profile whose
// resource has an integer.
func (e *Encoder) resource(p *profile.Process) pcommon.Resource {
	wanted := metadata.DefaultResourceAttributesConfig()
	wanted.HostName.Enabled, wanted.ServiceInstanceID.Enabled = e.WithHost, e.WithInstance
	builder := metadata.NewResourceBuilder(wanted)
	setIfKnown := func(set func(string), value string) {
		if value != "" {
			set(clean(value))
		}
	}
	builder.SetServiceName(serviceName(p))
	builder.SetEbpfprofProcessKey(processKey(p))
	setIfKnown(builder.SetProcessExecutableName, p.ExecutableName)
	setIfKnown(builder.SetProcessExecutablePath, p.ExecutablePath)
	setIfKnown(builder.SetContainerID, p.ContainerID)
	setIfKnown(builder.SetK8sPodUID, p.PodUID)
	setIfKnown(builder.SetK8sPodName, p.Pod.Name)
	setIfKnown(builder.SetK8sNamespaceName, p.Pod.Namespace)
	setIfKnown(builder.SetK8sContainerName, p.Pod.Container)
	setIfKnown(builder.SetK8sNodeName, e.Node)
	setIfKnown(builder.SetHostName, e.Host)
	setIfKnown(builder.SetServiceInstanceID, e.instanceOf(p))
	return builder.Emit()
}

// endOf returns the time of a process's figures. It is always after the
// snapshot's start, so that an exit which was noticed late still sorts after
// the previous snapshot.
func endOf(s *profile.Snapshot, p *profile.Process) time.Time {
	end := s.End
	if !p.Until.IsZero() {
		end = p.Until
	}
	if end.UnixNano() <= s.Start.UnixNano() {
		return s.Start.Add(time.Nanosecond)
	}
	return end
}

func sortedProcesses(s *profile.Snapshot) []profile.Process {
	return slices.SortedStableFunc(slices.Values(s.Processes), func(a, b profile.Process) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), a.Since.Compare(b.Since), cmp.Compare(a.ServiceName, b.ServiceName))
	})
}
