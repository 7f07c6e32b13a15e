// Package recorder runs the receiver in this process, saves what it sends, and shows
// it to a person at a shell.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/consumer/xconsumer"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

// Options says what is recorded, and what is shown.
type Options struct {
	Config  *ebpfprofreceiver.Config
	Version string
	// Recording gets OTLP as JSON lines, and Reports the top stacks.
	Recording, Reports io.Writer
	Log                *zap.Logger
	// Views are those of the heaps that are shown.
	Views []profile.HeapView
	Top   int
	// FindingsFirst leaves out the stacks of each interval. On a terminal, findings also take the place of those of the whole.
	FindingsFirst bool
	// Quiet leaves out the report of each interval.
	Quiet                        bool
	ShowBlocks, TraceAllocations bool
	// EndWithReports interrupts the recording when nobody reads Reports any more.
	EndWithReports bool
}

// Recorder is a running receiver.
type Recorder struct {
	options  Options
	receiver component.Component
	// Interrupted gets a value when the recording can no longer be written, or is not wanted.
	Interrupted chan struct{}

	// scans goes to the receiver, until stopped is closed.
	scans   chan ebpfprofreceiver.ScanRequest
	stopped chan struct{}

	// These belong to the receiver's calls, which come one at a time.
	whole, interval *report.Recording
	samples         int64
	sources         summary.Sources
	failure         error

	mu    sync.Mutex
	began time.Time
	// These are as of the last interval.
	status   string
	findings summary.Summary
}

type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }

// Start returns once the selected processes are being profiled.
func Start(ctx context.Context, o Options) (*Recorder, error) {
	r := &Recorder{
		options: o, Interrupted: make(chan struct{}, 1), began: time.Now(),
		scans: make(chan ebpfprofreceiver.ScanRequest), stopped: make(chan struct{}),
		whole: report.NewRecording(), interval: report.NewRecording(), status: "waiting for the first interval",
	}
	factory, _ := ebpfprofreceiver.NewFactory(ebpfprofreceiver.WithObserver(ebpfprofreceiver.Observer{
		Blocks: o.ShowBlocks, Events: o.TraceAllocations, Interval: r.endInterval, Scans: r.scans,
	})).(xreceiver.Factory)
	settings := receiver.Settings{
		ID:                component.NewID(factory.Type()),
		BuildInfo:         component.BuildInfo{Command: "ebpfprof", Version: o.Version},
		TelemetrySettings: component.TelemetrySettings{Logger: o.Log, MeterProvider: metricnoop.NewMeterProvider(), TracerProvider: tracenoop.NewTracerProvider()},
	}
	// These fail only for a nil function.
	profiles, _ := xconsumer.NewProfiles(r.consumeProfiles)
	metrics, _ := consumer.NewMetrics(r.consumeMetrics)
	// The two signals share one receiver.
	_, err := factory.CreateProfiles(ctx, settings, o.Config, profiles)
	if err == nil {
		r.receiver, err = factory.CreateMetrics(ctx, settings, o.Config, metrics)
	}
	if err == nil {
		err = r.receiver.Start(ctx, host{})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.began = time.Now()
	return r, err
}

// Scan returns when the heap of a process has been scanned, or cannot be.
func (r *Recorder) Scan(pid int) error {
	// The receiver gives up sooner, unless a read hangs or it could not start its scanner.
	const patience = 3 * time.Minute
	done, scans, giveUp := make(chan error, 1), r.scans, time.After(patience)
	for {
		select {
		case scans <- ebpfprofreceiver.ScanRequest{PID: pid, Done: done}:
			scans = nil
		case err := <-done:
			return err
		case <-r.stopped:
			return nil
		case <-giveUp:
			return fmt.Errorf("it took over %v", patience)
		}
	}
}

// Stop ends the last interval, and shows the result of the whole recording.
func (r *Recorder) Stop(ctx context.Context) error {
	close(r.stopped)
	err := r.receiver.Shutdown(ctx)
	return errors.Join(err, r.failure)
}

// Whole returns all that has been recorded. It may be called only after Stop.
func (r *Recorder) Whole() *report.Recording { return r.whole }

func (r *Recorder) consumeProfiles(_ context.Context, data pprofile.Profiles) error {
	err := errors.Join(r.whole.AddProfiles(data), r.interval.AddProfiles(data))
	// This comes last because it moves the attributes of resources into the dictionary.
	r.save((&pprofile.JSONMarshaler{}).MarshalProfiles(data))
	return err
}

func (r *Recorder) consumeMetrics(_ context.Context, data pmetric.Metrics) error {
	r.save((&pmetric.JSONMarshaler{}).MarshalMetrics(data))
	return errors.Join(r.whole.AddMetrics(data), r.interval.AddMetrics(data))
}

// save writes nothing after a failure, so that only the last line can be cut.
func (r *Recorder) save(line []byte, err error) {
	if r.failure != nil {
		return
	}
	if err == nil {
		_, err = r.options.Recording.Write(append(line, '\n'))
	}
	if err != nil {
		r.failure = fmt.Errorf("save the recording: %w", err)
		r.interrupt()
	}
}

func (r *Recorder) interrupt() {
	select {
	case r.Interrupted <- struct{}{}:
	default:
	}
}
