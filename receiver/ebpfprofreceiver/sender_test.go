package ebpfprofreceiver

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/consumer/consumererror"
	"go.opentelemetry.io/collector/consumer/consumererror/xconsumererror"
	"go.opentelemetry.io/collector/consumer/consumertest"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

var errBusy = errors.New("queue is full")

// pipeline counts the samples that it takes, by the number of their interval.
type pipeline struct {
	component.Component
	mu     sync.Mutex
	taken  map[int64]int
	order  []int64
	offers int
}

// startPipeline takes each request for which answer returns nil.
func (f *fixture) startPipeline(answer func(ctx context.Context, offer int, request pprofile.Profiles) error) *pipeline {
	p := &pipeline{taken: map[int64]int{}}
	p.Component = f.start(f.consumer(func(ctx context.Context, request pprofile.Profiles) error {
		p.offers++
		err := answer(ctx, p.offers, request)
		if err == nil {
			p.take(samplesOf(request))
		}
		return err
	}), componenttest.NewNopHost())
	return p
}

func (p *pipeline) take(samples pprofile.SampleSlice) {
	p.mu.Lock()
	defer p.mu.Unlock()
	interval := samples.At(0).Values().At(0)
	p.taken[interval] += samples.Len()
	p.order = append(p.order, interval)
}

func (p *pipeline) health() *profile.Health { return p.Component.(*instance).telemetry.health() }

func TestRefusedRequestsArriveLaterAndOnce(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.samples = 20_000 // Several requests.
		p := f.startPipeline(func(_ context.Context, offer int, request pprofile.Profiles) error {
			if offer%3 == 2 && offer < 12 {
				request.ResourceProfiles().RemoveIf(func(pprofile.ResourceProfiles) bool { return true })
				return errBusy
			}
			return nil
		})
		f.pass(4)
		require.NoError(f, p.Shutdown(f.Context()))
		assert.Equal(f, map[int64]int{1: 20_000, 2: 20_000, 3: 20_000, 4: 20_000, 5: 20_000}, p.taken)
		assert.Empty(f, p.health().Harmful())
	})
}

func TestABackendThatIsDownForMinutesLosesNothing(t *testing.T) {
	withFixture(t, func(f *fixture) {
		back := time.Now().Add(10 * time.Minute)
		metrics := &consumertest.MetricsSink{}
		_, err := f.factory.CreateMetrics(f.Context(), f.settings, f.config, metrics)
		require.NoError(f, err)
		p := f.startPipeline(func(context.Context, int, pprofile.Profiles) error {
			if time.Now().Before(back) {
				return errBusy
			}
			return nil
		})
		time.Sleep(time.Second) // For the pacing of the last interval.
		f.pass(39)
		assert.Positive(f, p.health().CacheBytes["backlog"])
		assert.Equal(f, 39, metrics.DataPointCount(), "one pipeline must not hold back the other")
		assert.LessOrEqual(f, p.offers, 2*39)
		f.pass(2)
		assert.Zero(f, p.health().CacheBytes["backlog"])
		require.NoError(f, p.Shutdown(f.Context()))
		assert.Len(f, p.order, 42)
		assert.IsIncreasing(f, p.order)
		assert.Equal(f, 42, metrics.DataPointCount())
	})
}

func TestTheBacklogDropsItsOldestIntervalsAndCountsThem(t *testing.T) {
	for name, c := range map[string]struct {
		limit     ByteSize
		intervals int
	}{"by size": {30 << 10, 50}, "by age": {1 << 30, 300}} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				f.samples, f.config.Limits.BacklogBytes = 30, c.limit
				refusal := errBusy
				p := f.startPipeline(func(context.Context, int, pprofile.Profiles) error { return refusal })
				f.pass(c.intervals)
				time.Sleep(time.Second)
				assert.LessOrEqual(f, p.health().CacheBytes["backlog"], int64(c.limit))
				refusal = nil
				require.NoError(f, p.Shutdown(f.Context()))
				dropped := p.health().Lost["unsent_interval"]
				assert.Positive(f, dropped)
				assert.Greater(f, len(p.order), 2)
				assert.Equal(f, dropped+1, p.order[0])
				assert.Len(f, p.order, f.intervals-int(dropped))
			})
		})
	}
}

func TestIntervalsThatShutdownLeavesUnsentAreCountedInTheLog(t *testing.T) {
	withFixture(t, func(f *fixture) {
		core, logs := observer.New(zap.WarnLevel)
		f.settings.Logger = zap.New(core)
		p := f.startPipeline(func(context.Context, int, pprofile.Profiles) error { return errBusy })
		f.pass(3)
		require.NoError(f, p.Shutdown(f.Context()))
		assert.Equal(f, 1, logs.FilterField(zap.Int("unsent_intervals", 4)).Len())
	})
}

func TestWhatMayHaveArrivedOrNeverWillIsNotSentAgain(t *testing.T) {
	for name, refuse := range map[string]func(pprofile.Profiles) error{
		"permanent": func(pprofile.Profiles) error { return consumererror.NewPermanent(errBusy) },
		"shared among exporters": func(request pprofile.Profiles) error {
			request.MarkReadOnly()
			return errBusy
		},
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, func(f *fixture) {
				p := f.startPipeline(func(_ context.Context, offer int, request pprofile.Profiles) error {
					if offer == 1 {
						return refuse(request)
					}
					return nil
				})
				f.pass(2)
				require.NoError(f, p.Shutdown(f.Context()))
				assert.Equal(f, []int64{2, 3}, p.order)
				assert.Equal(f, map[string]int64{"refused_request": 1}, p.health().Harmful())
			})
		})
	}
}

func TestOnlyTheRestOfAPartlyDeliveredRequestIsSentAgain(t *testing.T) {
	withFixture(t, func(f *fixture) {
		f.samples = 10
		p := f.startPipeline(func(_ context.Context, offer int, request pprofile.Profiles) error {
			kept := 0
			switch offer {
			case 1:
				samplesOf(request).RemoveIf(func(pprofile.Sample) bool { kept++; return kept > 3 })
				return xconsumererror.NewProfiles(errBusy, request)
			case 2:
				samplesOf(request).RemoveIf(func(pprofile.Sample) bool { return true })
				return errBusy
			}
			return nil
		})
		f.pass(2)
		require.NoError(f, p.Shutdown(f.Context()))
		assert.Equal(f, map[int64]int{1: 3, 2: 10, 3: 10}, p.taken)
	})
}

func TestIntervalsGoOnAndWaitWhileAConsumerIsStuck(t *testing.T) {
	withFixture(t, func(f *fixture) {
		p := f.startPipeline(func(_ context.Context, offer int, _ pprofile.Profiles) error {
			if offer == 1 {
				time.Sleep(10 * time.Minute)
			}
			return nil
		})
		f.pass(40)
		assert.Equal(f, 10, f.intervals)
		f.pass(3)
		require.NoError(f, p.Shutdown(f.Context()))
		assert.Len(f, p.order, f.intervals)
		assert.IsIncreasing(f, p.order)
	})
}

func TestASlowConsumerGetsFewerAndLongerIntervals(t *testing.T) {
	withFixture(t, func(f *fixture) {
		p := f.startPipeline(func(context.Context, int, pprofile.Profiles) error {
			time.Sleep(40 * time.Second)
			return nil
		})
		f.pass(41)
		assert.Equal(f, 16, f.intervals)
		assert.Zero(f, p.health().CacheBytes["backlog"])
		ctx, cancel := context.WithTimeout(f.Context(), time.Hour)
		defer cancel()
		require.NoError(f, p.Shutdown(ctx))
		assert.Len(f, p.order, f.intervals)
	})
}

func TestShutdownWithoutADeadlineOutlastsAConsumerThatWaitsForGood(t *testing.T) {
	withFixture(t, func(f *fixture) {
		p := f.startPipeline(func(ctx context.Context, _ int, _ pprofile.Profiles) error {
			<-ctx.Done()
			return ctx.Err()
		})
		f.pass(2)
		began := time.Now()
		require.NoError(f, p.Shutdown(context.WithoutCancel(f.Context())))
		assert.Equal(f, patience, time.Since(began))
	})
}
