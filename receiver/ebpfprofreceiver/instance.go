package ebpfprofreceiver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/receiver"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// profiler is the engine, as far as the receiver needs it. Its methods are
// never called at the same time, and Stop is the last call.
type profiler interface {
	// Collect ends the interval.
	Collect(context.Context) (*profile.Snapshot, profile.Health, error)
	// Stop ends the last interval and releases everything.
	Stop(context.Context) (*profile.Snapshot, profile.Health, error)
}

// earlyProfiler is a profiler that may ask for a collection between two intervals.
type earlyProfiler interface {
	Early() <-chan struct{}
	CollectEarly(context.Context) (*profile.Snapshot, profile.Health, error)
}

// patience is how long a pipeline may hold up the next interval, or a Shutdown that
// has no deadline. What ended processes leave behind piles up meanwhile.
const patience = time.Minute

// startFunc attaches the probes. It leaves nothing behind when it fails. It goes on from the state of the
// profiler before, unless that is nil or it has to tell refuse why it cannot.
type startFunc func(log *zap.Logger, state []byte, refuse func(error)) (profiler, error)

// instance is the receiver that the pipelines share. Its first Start and its
// first Shutdown do the work.
type instance struct {
	settings receiver.Settings
	interval time.Duration
	storage  string
	start    startFunc
	// forget makes the factory build a new instance next time.
	forget   func()
	sender   *sender
	status   *status
	observer Observer

	// lifecycle guards the fields up to engineMu against Start and Shutdown.
	lifecycle sync.Mutex
	shutDown  bool
	telemetry *telemetry
	keeper    *keeper
	// cancel ends the context of background work.
	cancel context.CancelFunc
	// stopping is closed by Shutdown, and loopDone by the export loop.
	stopping, loopDone chan struct{}

	// engineMu is not held while sending, so that a consumer that is stuck
	// cannot keep the probes attached.
	engineMu sync.Mutex
	engine   profiler
}

func newInstance(set receiver.Settings, cfg *Config, start startFunc, forget func()) (*instance, error) {
	sender, err := newSender(set, cfg)
	if err != nil {
		return nil, err
	}
	return &instance{
		settings: set,
		interval: time.Duration(cfg.CollectionInterval),
		storage:  cfg.Storage,
		start:    start,
		forget:   forget,
		sender:   sender,
		status:   &status{log: set.Logger},
		stopping: make(chan struct{}),
		loopDone: make(chan struct{}),
	}, nil
}

// Start returns once the running processes that match are being profiled.
func (r *instance) Start(ctx context.Context, host component.Host) error {
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	if r.shutDown {
		return errors.New("the receiver has been shut down")
	}
	r.status.addHost(host)
	if r.engine != nil {
		return nil
	}

	telemetry, err := newTelemetry(r.settings.ID, r.settings.TelemetrySettings, r.sender.addHealth)
	if err != nil {
		return err
	}
	engine, err := r.startEngine(ctx, host)
	if err != nil {
		telemetry.close()
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.engine, r.telemetry, r.cancel = engine, telemetry, cancel
	go r.loop(ctx)
	return nil
}

func (r *instance) startEngine(ctx context.Context, host component.Host) (_ profiler, err error) {
	if r.keeper, err = openKeeper(ctx, host, r.settings.ID, r.storage, r.settings.Logger); err != nil {
		return nil, err
	}
	state := r.keeper.load(ctx)
	engine, err := r.start(r.settings.Logger, state, func(why error) { r.keeper.setAside(ctx, state, why) })
	if err != nil {
		r.keeper.close(ctx, nil)
	}
	return engine, err
}

// loop exports one interval at a time. While a consumer is slow, the interval
// grows longer, and past patience they queue up.
func (r *instance) loop(ctx context.Context) {
	defer close(r.loopDone)
	ticker := time.NewTicker(r.interval)
	defer ticker.Stop()
	var early <-chan struct{}
	asker, asks := r.engine.(earlyProfiler)
	if asks {
		early = asker.Early()
	}
	for {
		select {
		case <-r.stopping:
			return
		case <-ticker.C:
			r.export(ctx, r.engine.Collect)
		case <-early:
			r.export(ctx, asker.CollectEarly)
		}
	}
}

func (r *instance) export(ctx context.Context, collect func(context.Context) (*profile.Snapshot, profile.Health, error)) {
	r.engineMu.Lock()
	if isClosed(r.stopping) {
		r.engineMu.Unlock()
		return
	}
	snapshot, health, err := collect(ctx)
	r.engineMu.Unlock()

	if err != nil {
		err = fmt.Errorf("collect: %w", err)
	} else {
		r.telemetry.update(health)
		r.keeper.save(ctx, r.engine)
	}
	err = errors.Join(err, health.Trouble, r.sender.send(ctx, snapshot, r.losePatience()))
	r.observer.observe(snapshot, health, false)
	// The collector refuses any status but "stopped" from a stopping component.
	if !isClosed(r.stopping) {
		r.status.set(err)
	}
}

// losePatience never fires if an observer is to hear of intervals after the consumers.
func (r *instance) losePatience() <-chan time.Time {
	if r.observer.Interval != nil {
		return nil
	}
	return time.After(patience)
}

// Shutdown detaches the probes and sends the last, partial interval. It returns
// when ctx ends, even if a consumer does not.
func (r *instance) Shutdown(ctx context.Context) error {
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	if r.shutDown {
		return nil
	}
	r.shutDown = true
	r.forget()
	if r.engine == nil {
		return nil
	}
	defer r.telemetry.close()
	defer r.cancel()

	close(r.stopping)
	var giveUp <-chan time.Time
	if _, ok := ctx.Deadline(); ok {
		r.sender.stopPacing()
	} else {
		giveUp = r.losePatience()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- r.finish(ctx) }()
	select {
	case err := <-done:
		return err
	case <-giveUp:
		r.settings.Logger.Warn("Gave up waiting for the last interval to be sent", zap.Duration("after", patience), r.unsent())
		return nil
	case <-ctx.Done():
		return fmt.Errorf("send the last interval: %w", ctx.Err())
	}
}

func (r *instance) finish(ctx context.Context) error {
	r.engineMu.Lock()
	snapshot, health, err := r.engine.Stop(ctx)
	r.engineMu.Unlock()
	if err != nil {
		err = fmt.Errorf("stop profiling: %w", err)
		r.keeper.close(ctx, nil)
	} else {
		r.keeper.close(ctx, r.engine)
	}

	// Intervals go out in order.
	<-r.loopDone
	// A backend that is down is no reason for the collector to exit with an error.
	if trouble := errors.Join(health.Trouble, r.sender.send(ctx, snapshot, nil)); trouble != nil {
		r.settings.Logger.Warn("The last interval had trouble", zap.Error(trouble), r.unsent())
	}
	r.observer.observe(snapshot, health, true)
	return errors.Join(err, ctx.Err())
}

// unsent is for the log, as the receiver's own metrics end with it.
func (r *instance) unsent() zap.Field { return zap.Int("unsent_intervals", r.sender.backlog.waiting()) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
