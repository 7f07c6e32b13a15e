package ebpfprofreceiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/metadata"
	"github.com/ebpfprof/ebpfprof/internal/metadata/metadatatest"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// These tests run on synctest's clock, so sleeps take no time and are exact.

// fakeEngine numbers its intervals, and gives each sample that number as its value.
type fakeEngine struct {
	samples                  int
	health                   profile.Health
	startErr                 error
	starts, stops, intervals int
}

func (e *fakeEngine) Collect(context.Context) (*profile.Snapshot, profile.Health, error) {
	e.intervals++
	cpu := profile.Profile{Type: profile.CPU(), Period: 1}
	for i := range e.samples {
		frame := &profile.Frame{Lines: []profile.Line{{Function: fmt.Sprint("f", i)}}}
		cpu.Samples = append(cpu.Samples, profile.Sample{Stack: []*profile.Frame{frame}, Value: int64(e.intervals)})
	}
	return &profile.Snapshot{Start: time.Now(), End: time.Now(), Processes: []profile.Process{{
		PID: 1, Profiles: []profile.Profile{cpu}, Metrics: []profile.Metric{{Name: profile.CPUTime}},
	}}}, e.health, nil
}

func (e *fakeEngine) Stop(ctx context.Context) (*profile.Snapshot, profile.Health, error) {
	e.stops++
	return e.Collect(ctx)
}

type fixture struct {
	*testing.T
	fakeEngine
	factory  xreceiver.Factory
	settings receiver.Settings
	config   *Config
	instance *instance
}

func withFixture(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, fakeEngine: fakeEngine{samples: 1}, settings: receivertest.NewNopSettings(metadata.Type), config: config.Default()}
		f.factory = newFactory(func(*Config, Observer) (startFunc, error) {
			return func(*zap.Logger, []byte, func(error)) (profiler, error) {
				f.starts++
				return &f.fakeEngine, f.startErr
			}, nil
		})
		test(f)
	})
}

func (f *fixture) create(next xconsumer.Profiles) component.Component {
	r, err := f.factory.CreateProfiles(f.Context(), f.settings, f.config, next)
	require.NoError(f, err)
	f.instance = r.(*instance)
	return r
}

func (f *fixture) start(next xconsumer.Profiles, host component.Host) component.Component {
	r := f.create(next)
	// The context of Start must not matter once Start has returned.
	ctx, cancel := context.WithCancel(f.Context())
	defer cancel()
	require.NoError(f, r.Start(ctx, host))
	return r
}

func (f *fixture) pass(intervals int) {
	// A sleep does not tell the race detector that what the test did comes first.
	f.instance.engineMu.Lock()
	sleep := time.Duration(intervals) * time.Duration(f.config.CollectionInterval)
	f.instance.engineMu.Unlock()
	time.Sleep(sleep)
	synctest.Wait()
}

func (f *fixture) consumer(consume xconsumer.ConsumeProfilesFunc) xconsumer.Profiles {
	next, err := xconsumer.NewProfiles(consume)
	require.NoError(f, err)
	return next
}

func samplesOf(request pprofile.Profiles) pprofile.SampleSlice {
	return request.ResourceProfiles().At(0).ScopeProfiles().At(0).Profiles().At(0).Samples()
}

type statusHost struct {
	component.Host
	events []string
}

func (h *statusHost) Report(event *componentstatus.Event) {
	h.events = append(h.events, fmt.Sprint(event.Status(), " ", event.Err()))
}

func TestPipelinesShareOneProfilerAndGetTheLastInterval(t *testing.T) {
	withFixture(t, func(f *fixture) {
		profiles, metrics := &consumertest.ProfilesSink{}, &consumertest.MetricsSink{}
		first, err := f.factory.CreateMetrics(f.Context(), f.settings, f.config, metrics)
		require.NoError(f, err)
		second := f.start(profiles, componenttest.NewNopHost())
		require.NoError(f, first.Start(f.Context(), componenttest.NewNopHost()))
		f.pass(2)
		require.NoError(f, first.Shutdown(f.Context()))
		require.NoError(f, second.Shutdown(f.Context()))

		var intervals []int64
		for _, request := range profiles.AllProfiles() {
			intervals = append(intervals, samplesOf(request).At(0).Values().At(0))
		}
		assert.Equal(f, []int64{1, 2, 3}, intervals)
		assert.Equal(f, 3, metrics.DataPointCount())
		assert.Equal(f, []int{1, 1}, []int{f.starts, f.stops})

		reloaded := f.start(profiles, componenttest.NewNopHost())
		require.NoError(f, reloaded.Shutdown(f.Context()))
		assert.Equal(f, []int{2, 2}, []int{f.starts, f.stops})
	})
}

func TestShutdownAfterAFailedStart(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.startErr = errors.New("no privileges")
		r := f.create(consumertest.NewNop())
		require.ErrorIs(f, r.Start(f.Context(), componenttest.NewNopHost()), f.startErr)
		require.NoError(f, r.Shutdown(f.Context()))
		assert.Zero(f, f.stops)
	})
}

func TestAStuckConsumerBlocksNeitherShutdownNorDetaching(t *testing.T) {
	withFixture(t, func(f *fixture) {
		release := make(chan struct{})
		defer close(release)
		r := f.start(f.consumer(func(context.Context, pprofile.Profiles) error {
			<-release
			return nil
		}), componenttest.NewNopHost())
		f.pass(4)
		assert.Equal(f, 1, f.intervals, "snapshots must not queue up yet")

		ctx, cancel := context.WithTimeout(f.Context(), time.Second)
		defer cancel()
		require.ErrorIs(f, r.Shutdown(ctx), context.DeadlineExceeded)
		synctest.Wait()
		assert.Equal(f, 1, f.stops)
	})
}

func TestRequestsArePacedUnlessShutdownHasADeadline(t *testing.T) {
	for _, deadline := range []bool{false, true} {
		withFixture(t, func(f *fixture) {
			f.samples = 20_000
			began, bytes, requests, samples := time.Now(), 0, 0, 0
			r := f.start(f.consumer(func(_ context.Context, request pprofile.Profiles) error {
				if !deadline {
					assert.LessOrEqual(f, float64(bytes), 4e6*time.Since(began).Seconds())
				}
				bytes += (&pprofile.ProtoMarshaler{}).ProfilesSize(request)
				requests++
				samples += request.SampleCount()
				return nil
			}), componenttest.NewNopHost())
			ctx := f.Context()
			if deadline {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
			}
			require.NoError(f, r.Shutdown(ctx))
			assert.Greater(f, requests, 2)
			assert.Equal(f, f.samples, samples)
		})
	}
}

func TestStatusIsReportedOnChangeOnly(t *testing.T) {
	withFixture(t, func(f *fixture) {
		var refusal error
		host := &statusHost{}
		r := f.start(f.consumer(func(context.Context, pprofile.Profiles) error { return refusal }), host)
		time.Sleep(time.Second) // For the pacing of the last interval.
		f.pass(2)
		f.health.Trouble = errors.New("events were lost")
		f.pass(3)
		f.health.Trouble, refusal = nil, errors.New("queue is full")
		f.pass(3)
		refusal = nil
		f.pass(3)
		require.NoError(f, r.Shutdown(f.Context()))
		assert.Equal(f, []string{
			"StatusRecoverableError events were lost", "StatusRecoverableError send profiles: queue is full", "StatusOK <nil>",
		}, host.events)
	})
}

func TestHealthReachesInternalTelemetry(t *testing.T) {
	withFixture(t, func(f *fixture) {
		telemetry := componenttest.NewTelemetry()
		f.settings = metadatatest.NewSettings(telemetry)
		one := func(value int64) map[string]int64 { return map[string]int64{"x": value} }
		f.health = profile.Health{
			Lost: one(1), Stacks: one(2), CopiedStacks: one(3), IncompleteStacks: one(4), FailedAttachments: one(5),
			RefusedFiles: one(6), CacheBytes: one(7), Processes: 8, OpenFiles: 9, LiveBlocks: 10,
		}
		r := f.start(consumertest.NewNop(), componenttest.NewNopHost())
		f.pass(11)

		byValue := func(a, b metricdata.DataPoint[int64]) int { return cmp.Compare(a.Value, b.Value) }
		for name, want := range map[string]string{
			"ebpfprof_lost_events": "cause=x 1", "ebpfprof_stacks": "probe=x 2", "ebpfprof_copied_stacks": "probe=x 3",
			"ebpfprof_incomplete_stacks": "reason=x 4", "ebpfprof_failed_attachments": "reason=x 5", "ebpfprof_refused_files": "reason=x 6",
			"ebpfprof_cache_size": "cache=x 7", "ebpfprof_processes": " 8", "ebpfprof_open_files": " 9", "ebpfprof_live_blocks": " 10",
			"receiver_accepted_profile_samples": " 11",
		} {
			metric, err := telemetry.GetMetric("otelcol_" + name)
			require.NoError(f, err)
			var point metricdata.DataPoint[int64]
			switch data := metric.Data.(type) {
			case metricdata.Sum[int64]:
				point = slices.MaxFunc(data.DataPoints, byValue)
			case metricdata.Gauge[int64]:
				point = slices.MaxFunc(data.DataPoints, byValue)
			}
			assert.True(f, point.Attributes.HasValue("receiver"), name)
			labels, _ := point.Attributes.Filter(attribute.NewDenyKeysFilter("receiver", "transport"))
			assert.Equal(f, want, fmt.Sprint(labels.Encoded(attribute.DefaultEncoder()), " ", point.Value), name)
		}
		require.NoError(f, r.Shutdown(f.Context()))
		require.NoError(f, telemetry.Shutdown(f.Context()))
	})
}
