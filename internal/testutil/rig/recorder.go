package rig

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/engine"
	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/testutil/otlpcheck"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Configure begins with every probe turned off.
func Configure(options ...Option) Settings {
	c := Settings{Config: *config.Default(), Options: engine.Options{Log: zap.NewNop()}}
	c.CPU.Enabled, c.Memory.Enabled, c.Heap.Enabled, c.Leak.Enabled = false, false, false, false
	// Many tests stall the profiler to fill its ring, for as long as an emulator needs.
	c.StallPatience = time.Hour
	for _, o := range options {
		o(&c)
	}
	return c
}

// Start starts the engine. The caller stops it.
func (c Settings) Start() (*engine.Engine, error) { return engine.Start(c.Config, c.Options) }

// Recorder is a running profiler.
type Recorder struct {
	*engine.Engine
	t    testing.TB
	Logs *observer.ObservedLogs
}

// Start starts the engine. It is stopped when the test ends.
func Start(t testing.TB, options ...Option) *Recorder {
	t.Helper()
	c := Configure(options...)
	require.True(t, len(c.Include) > 0 || os.Getpid() == 1 || isInVM(), "outside a virtual machine, a test profiles only what it started")
	core, logs := observer.New(zap.InfoLevel)
	c.Log = zap.New(core)
	p, err := c.Start()
	require.NoError(t, err)
	t.Cleanup(func() {
		_, _, _ = p.Stop(context.Background())
		for _, entry := range logs.All() {
			t.Log(entry.Message, entry.ContextMap())
		}
	})
	return &Recorder{p, t, logs}
}

// Record profiles a program from its first checkpoint to its last.
func Record(t *testing.T, program *workload.Program, options ...Option) Figures {
	t.Helper()
	r := Start(t, append(options, PIDs(program))...)
	program.Finish()
	return r.Take()
}

// Stalled runs f while no events are read.
func (r *Recorder) Stalled(f func()) { r.Do(f) }

// Take ends the interval, and checks that its figures make valid OTLP.
func (r *Recorder) Take() Figures {
	r.t.Helper()
	snapshot, health, err := r.Collect(r.t.Context())
	require.NoError(r.t, err)
	encoder := otlp.Encoder{SampleAttributes: otlp.SampleAttributes()}
	for request := range encoder.Profiles(snapshot) {
		require.NoError(r.t, otlpcheck.Profiles(request))
	}
	for request := range encoder.Metrics(snapshot) {
		require.NoError(r.t, otlpcheck.Metrics(request))
	}
	return Figures{snapshot.Processes, health, snapshot.End.Sub(snapshot.Start)}
}

// Logged returns one field of each log line that contains message.
func (r *Recorder) Logged(message, key string) (values []any) {
	for _, entry := range r.Logs.FilterMessageSnippet(message).All() {
		values = append(values, entry.ContextMap()[key])
	}
	return values
}

// Until collects until a condition holds, and returns those figures.
func (r *Recorder) Until(every time.Duration, condition func(Figures) bool) Figures {
	r.t.Helper()
	for deadline := time.Now().Add(2 * Patience); ; time.Sleep(every) {
		f := r.Take()
		if condition(f) {
			return f
		}
		require.True(r.t, time.Now().Before(deadline), "the last figures were %+v", f)
	}
}
