package ebpfprofreceiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// bytesPerSecond keeps below Pyroscope's default rate limit of 4 MB/s.
const bytesPerSecond = 3_000_000

// sender hands snapshots to the pipelines, one at a time.
type sender struct {
	// Either consumer may be nil.
	profiles xconsumer.Profiles
	metrics  consumer.Metrics

	encoder otlp.Encoder
	report  *receiverhelper.ObsReport
	// nextRequest is the earliest time for the next request of profiles.
	nextRequest time.Time
	unpaced     chan struct{}
}

func newSender(set receiver.Settings, cfg *Config) (*sender, error) {
	report, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set})
	if err != nil {
		return nil, fmt.Errorf("set up the receiver's telemetry: %w", err)
	}
	return &sender{
		encoder: otlp.Encoder{SampleAttributes: cfg.SampleAttributes, Version: set.BuildInfo.Version},
		report:  report,
		unpaced: make(chan struct{}),
	}, nil
}

// send accepts a nil snapshot. A request that is refused is not retried, which
// is the exporters' job, and does not hold back the others.
func (s *sender) send(ctx context.Context, snapshot *profile.Snapshot) error {
	if snapshot == nil {
		return nil
	}
	// Profiles go first: in a recording that was cut short, gauges without their
	// profiles would read as an empty heap.
	return errors.Join(s.sendProfiles(ctx, snapshot), s.sendMetrics(ctx, snapshot))
}

// stopPacing may be called while a snapshot is being sent.
func (s *sender) stopPacing() {
	if !isClosed(s.unpaced) {
		close(s.unpaced)
	}
}

func (s *sender) sendProfiles(ctx context.Context, snapshot *profile.Snapshot) error {
	if s.profiles == nil {
		return nil
	}
	var first error
	for request := range s.encoder.Profiles(snapshot) {
		if err := s.pace(ctx, (&pprofile.ProtoMarshaler{}).ProfilesSize(request)); err != nil {
			return err
		}
		// The consumer owns the request once it has it, so count first.
		samples := request.SampleCount()
		opCtx := s.report.StartProfilesOp(ctx)
		err := s.profiles.ConsumeProfiles(opCtx, request)
		s.report.EndProfilesOp(opCtx, metadata.Type.String(), samples, err)
		first = cmp.Or(first, err)
	}
	if first != nil {
		return fmt.Errorf("send profiles: %w", first)
	}
	return nil
}

func (s *sender) sendMetrics(ctx context.Context, snapshot *profile.Snapshot) error {
	if s.metrics == nil {
		return nil
	}
	var first error
	for request := range s.encoder.Metrics(snapshot) {
		if err := ctx.Err(); err != nil {
			return err
		}
		points := request.DataPointCount()
		opCtx := s.report.StartMetricsOp(ctx)
		err := s.metrics.ConsumeMetrics(opCtx, request)
		s.report.EndMetricsOp(opCtx, metadata.Type.String(), points, err)
		first = cmp.Or(first, err)
	}
	if first != nil {
		return fmt.Errorf("send metrics: %w", first)
	}
	return nil
}

// pace waits until a request of the given size may go.
func (s *sender) pace(ctx context.Context, bytes int) error {
	select {
	case <-time.After(time.Until(s.nextRequest)):
	case <-s.unpaced:
	case <-ctx.Done():
	}
	s.nextRequest = time.Now().Add(time.Duration(bytes) * time.Second / bytesPerSecond)
	return ctx.Err()
}
