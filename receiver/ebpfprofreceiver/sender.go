package ebpfprofreceiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/consumererror/xconsumererror"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receiverhelper"

	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// bytesPerSecond keeps below Pyroscope's default rate limit of 4 MB/s.
const bytesPerSecond = 3_000_000

// sender hands snapshots to the pipelines, one request at a time, and keeps what they
// cannot take yet.
type sender struct {
	// Either may be nil.
	profiles *signal[pprofile.Profiles]
	metrics  *signal[pmetric.Metrics]

	encoder otlp.Encoder
	report  *receiverhelper.ObsReport
	backlog backlog
	givenUp atomic.Int64
	// flushed gets the outcome of the flush that is running, and is nil if none is.
	flushed chan error
	// nextRequest is the earliest time for the next request of profiles.
	nextRequest time.Time
	unpaced     chan struct{}
}

func newEncoder(set receiver.Settings, cfg *Config) otlp.Encoder {
	// In a pod, the host's name is the pod's. Without any, the attribute is left out.
	host, _ := os.Hostname()
	return otlp.Encoder{
		SampleAttributes: cfg.SampleAttributes, Version: set.BuildInfo.Version,
		Host: cmp.Or(cfg.Kubernetes.NodeName, host), Node: cfg.Kubernetes.NodeName,
		WithHost: cfg.ResourceAttributes.HostName.Enabled, WithInstance: cfg.ResourceAttributes.ServiceInstanceID.Enabled,
	}
}

func newSender(set receiver.Settings, cfg *Config) (*sender, error) {
	report, err := receiverhelper.NewObsReport(receiverhelper.ObsReportSettings{ReceiverID: set.ID, ReceiverCreateSettings: set})
	if err != nil {
		return nil, fmt.Errorf("set up the receiver's telemetry: %w", err)
	}
	return &sender{
		encoder: newEncoder(set, cfg),
		report:  report,
		backlog: backlog{limit: int64(cfg.ChooseLimits(runtime.NumCPU()).BacklogBytes)},
		unpaced: make(chan struct{}),
	}, nil
}

func (s *sender) sendProfilesTo(next xconsumer.Profiles) {
	s.profiles = &signal[pprofile.Profiles]{
		label: "profiles", empty: pprofile.NewProfiles, remainder: remainderIn[xconsumererror.Profiles], givenUp: &s.givenUp,
		consume: func(ctx context.Context, request pprofile.Profiles) error {
			if err := s.pace(ctx, (&pprofile.ProtoMarshaler{}).ProfilesSize(request)); err != nil {
				return err
			}
			// The consumer owns the request once it has it, so count first.
			samples := request.SampleCount()
			ctx = s.report.StartProfilesOp(ctx)
			err := next.ConsumeProfiles(ctx, request)
			s.report.EndProfilesOp(ctx, metadata.Type.String(), samples, err)
			return err
		},
	}
}

func (s *sender) sendMetricsTo(next consumer.Metrics) {
	s.metrics = &signal[pmetric.Metrics]{
		label: "metrics", empty: pmetric.NewMetrics, remainder: remainderIn[consumererror.Metrics], givenUp: &s.givenUp,
		consume: func(ctx context.Context, request pmetric.Metrics) error {
			points := request.DataPointCount()
			ctx = s.report.StartMetricsOp(ctx)
			err := next.ConsumeMetrics(ctx, request)
			s.report.EndMetricsOp(ctx, metadata.Type.String(), points, err)
			return err
		},
	}
}

var errStuck = errors.New("the pipeline is stuck or too slow, so intervals are being kept for later")

// send returns when the snapshot, which may be nil, and those that were kept have been
// offered to the pipelines. If giveUp fires first, the sending goes on until ctx ends.
func (s *sender) send(ctx context.Context, snapshot *profile.Snapshot, giveUp <-chan time.Time) error {
	if snapshot != nil {
		s.backlog.add(s.wrap(snapshot))
	}
	for {
		// A flush that began earlier does not know of this snapshot.
		own := s.flushed == nil
		if own {
			flushed := make(chan error, 1)
			s.flushed = flushed
			go func() { flushed <- s.flush(ctx) }()
		}
		select {
		case err := <-s.flushed:
			s.flushed = nil
			if own {
				return err
			}
		case <-giveUp:
			return errStuck
		}
	}
}

func (s *sender) wrap(snapshot *profile.Snapshot) *unsentInterval {
	p := &unsentInterval{made: time.Now(), bytes: sync.OnceValue(snapshot.Bytes)}
	// Profiles go first: in a recording that was cut short, gauges without their
	// profiles would read as an empty heap.
	if s.profiles != nil {
		p.parts = append(p.parts, &pending[pprofile.Profiles]{signal: s.profiles, requests: s.encoder.Profiles(snapshot)})
	}
	if s.metrics != nil {
		p.parts = append(p.parts, &pending[pmetric.Metrics]{signal: s.metrics, requests: s.encoder.Metrics(snapshot)})
	}
	return p
}

// flush spares a pipeline that has refused an old interval the other old ones. The
// newest is always offered, in case the fault lay with that one.
func (s *sender) flush(ctx context.Context) error {
	refusing, first := map[string]bool{}, map[string]error{}
	s.backlog.each(func(p *unsentInterval, newest bool) {
		p.parts = slices.DeleteFunc(p.parts, func(part part) bool {
			if refusing[part.name()] && !newest {
				return false
			}
			done, err := part.send(ctx)
			refusing[part.name()], first[part.name()] = !done, cmp.Or(first[part.name()], err)
			return done
		})
	})
	return errors.Join(first["profiles"], first["metrics"])
}

// addHealth adds what sending has lost and holds. It may be called at any time.
func (s *sender) addHealth(health *profile.Health) {
	health.CacheBytes["backlog"], health.Lost["unsent_interval"] = s.backlog.stats()
	health.Lost["refused_request"] = s.givenUp.Load()
}

// stopPacing may be called while a snapshot is being sent.
func (s *sender) stopPacing() {
	if !isClosed(s.unpaced) {
		close(s.unpaced)
	}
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
