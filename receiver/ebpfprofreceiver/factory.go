// Package ebpfprofreceiver is an OpenTelemetry Collector receiver that profiles
// unmodified Linux processes with BPF, and emits profiles and metrics.
package ebpfprofreceiver

import (
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/metadata"
)

// NewFactory returns the factory of the ebpfprof receiver. The profiles and
// metrics pipelines that name one receiver share one set of probes.
func NewFactory(options ...FactoryOption) receiver.Factory {
	return newFactory(prepareEngine, options...)
}

// FactoryOption is a setting that only a Go program can give.
type FactoryOption func(*factory)

// WithObserver has every receiver of the factory call o. Such receivers do not pace
// their requests for a backend.
func WithObserver(o Observer) FactoryOption { return func(f *factory) { f.observer = o } }

func newFactory(prepare func(*Config, Observer) (startFunc, error), options ...FactoryOption) xreceiver.Factory {
	f := &factory{prepare: prepare, instances: map[*Config]*instance{}}
	for _, option := range options {
		option(f)
	}
	return xreceiver.NewFactory(metadata.Type,
		func() component.Config { return config.Default() },
		xreceiver.WithProfiles(f.createProfiles, metadata.ProfilesStability),
		xreceiver.WithMetrics(f.createMetrics, metadata.MetricsStability))
}

type factory struct {
	prepare  func(*Config, Observer) (startFunc, error)
	observer Observer

	mu sync.Mutex
	// instances is keyed by pointer, which the collector keeps the same for
	// every signal of one receiver.
	instances map[*Config]*instance
}

func (f *factory) createProfiles(_ context.Context, set receiver.Settings, cfg component.Config, next xconsumer.Profiles) (xreceiver.Profiles, error) {
	r, err := f.instance(set, cfg)
	if err != nil {
		return nil, err
	}
	r.sender.sendProfilesTo(next)
	return r, nil
}

func (f *factory) createMetrics(_ context.Context, set receiver.Settings, cfg component.Config, next consumer.Metrics) (receiver.Metrics, error) {
	r, err := f.instance(set, cfg)
	if err != nil {
		return nil, err
	}
	r.sender.sendMetricsTo(next)
	return r, nil
}

func (f *factory) instance(set receiver.Settings, untyped component.Config) (*instance, error) {
	cfg, ok := untyped.(*Config)
	if !ok {
		return nil, fmt.Errorf("the configuration is a %T, not a %T", untyped, cfg)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r, ok := f.instances[cfg]; ok {
		return r, nil
	}
	// The collector has validated it, but a Go program may not have.
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	start, err := f.prepare(cfg, f.observer)
	if err != nil {
		return nil, err
	}
	r, err := newInstance(set, cfg, start, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.instances, cfg)
	})
	if err != nil {
		return nil, err
	}
	r.observer = f.observer
	if f.observer.Interval != nil {
		r.sender.stopPacing()
	}
	f.instances[cfg] = r
	return r, nil
}
