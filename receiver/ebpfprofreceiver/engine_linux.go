package ebpfprofreceiver

import (
	"time"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/engine"
)

// prepareEngine takes a valid configuration, and does not touch the kernel.
func prepareEngine(c *Config, o Observer) (startFunc, error) {
	// The caller may go on to change its own.
	settings := *c
	return func(log *zap.Logger, state []byte, refuse func(error)) (profiler, error) {
		options := engine.Options{Log: log, ListBlocks: o.Blocks, ListEvents: o.Events, ScanRequests: o.Scans, ShowsLeaks: o.Interval != nil}
		if o.Interval != nil {
			options.CountsEveryEnd = true
			// Otherwise a brief recording would never have names from debuginfod.
			options.DownloadPatience = 20 * time.Second
		}
		if state != nil {
			var err error
			if options.Earlier, err = engine.ParseState(state); err != nil {
				refuse(err)
			}
		}
		started, err := engine.Start(settings, options)
		if err != nil {
			return nil, err
		}
		log.Info(settings.Describe())
		return started, nil
	}, nil
}
