package ebpfprofreceiver

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// telemetry shows the profiler's latest health in the collector's own metrics.
type telemetry struct {
	builder *metadata.TelemetryBuilder
	// receiver keeps the series of two receivers in one collector apart.
	receiver attribute.KeyValue
	latest   atomic.Pointer[profile.Health]
	// addHealth adds the figures that change between intervals.
	addHealth func(*profile.Health)
}

func newTelemetry(id component.ID, settings component.TelemetrySettings, addHealth func(*profile.Health)) (*telemetry, error) {
	b, err := metadata.NewTelemetryBuilder(settings)
	if err != nil {
		return nil, fmt.Errorf("create the profiler's own metrics: %w", err)
	}
	t := &telemetry{builder: b, receiver: attribute.String("receiver", id.String()), addHealth: addHealth}
	t.update(profile.Health{})
	type health = *profile.Health
	err = errors.Join(
		b.RegisterEbpfprofLostEventsCallback(t.by("cause", func(h health) map[string]int64 { return h.Lost })),
		b.RegisterEbpfprofStacksCallback(t.by("probe", func(h health) map[string]int64 { return h.Stacks })),
		b.RegisterEbpfprofCopiedStacksCallback(t.by("probe", func(h health) map[string]int64 { return h.CopiedStacks })),
		b.RegisterEbpfprofIncompleteStacksCallback(t.by("reason", func(h health) map[string]int64 { return h.IncompleteStacks })),
		b.RegisterEbpfprofFailedAttachmentsCallback(t.by("reason", func(h health) map[string]int64 { return h.FailedAttachments })),
		b.RegisterEbpfprofRefusedFilesCallback(t.by("reason", func(h health) map[string]int64 { return h.RefusedFiles })),
		b.RegisterEbpfprofCacheSizeCallback(t.by("cache", func(h health) map[string]int64 { return h.CacheBytes })),
		b.RegisterEbpfprofProcessesCallback(t.single(func(h health) int64 { return h.Processes })),
		b.RegisterEbpfprofOpenFilesCallback(t.single(func(h health) int64 { return h.OpenFiles })),
		b.RegisterEbpfprofLiveBlocksCallback(t.single(func(h health) int64 { return h.LiveBlocks })),
	)
	if err != nil {
		t.close()
		return nil, fmt.Errorf("register the profiler's own metrics: %w", err)
	}
	return t, nil
}

// update keeps health's maps, which must not change afterwards.
func (t *telemetry) update(health profile.Health) { t.latest.Store(&health) }

func (t *telemetry) health() *profile.Health {
	latest, own := *t.latest.Load(), profile.NewHealth()
	t.addHealth(&own)
	profile.AddCounts(own.Lost, latest.Lost)
	profile.AddCounts(own.CacheBytes, latest.CacheBytes)
	latest.Lost, latest.CacheBytes = own.Lost, own.CacheBytes
	return &latest
}

func (t *telemetry) close() { t.builder.Shutdown() }

func (t *telemetry) by(key string, field func(*profile.Health) map[string]int64) metric.Int64Callback {
	return func(_ context.Context, observer metric.Int64Observer) error {
		for label, value := range field(t.health()) {
			observer.Observe(value, metric.WithAttributes(t.receiver, attribute.String(key, label)))
		}
		return nil
	}
}

func (t *telemetry) single(field func(*profile.Health) int64) metric.Int64Callback {
	return func(_ context.Context, observer metric.Int64Observer) error {
		observer.Observe(field(t.health()), metric.WithAttributes(t.receiver))
		return nil
	}
}
