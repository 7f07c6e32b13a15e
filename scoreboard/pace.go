package main

import "time"

// A pace is the tool's settings, and the times that go with them.
type pace struct {
	// flags are given to record. interval and minAge are what results from them.
	flags            []string
	interval, minAge time.Duration
	// timeScale multiplies the times in written programs, such as the life of a cache's entries.
	timeScale int
	// A healthy program runs longer, so that a cache can fill and its verdict be withdrawn.
	leakingRun, healthyRun time.Duration
	// cores is the share of the machine that is set aside for a written program and its recorder.
	cores float64
}

// scaledDown has the tool's defaults.
func scaledDown() pace {
	return pace{
		interval: 3 * time.Second, minAge: 2 * time.Second, timeScale: 1,
		leakingRun: 45 * time.Second, healthyRun: 55 * time.Second, cores: 0.09,
	}
}

// realTime has the collector's defaults, with which a verdict takes about eight times as long.
func realTime() pace {
	return pace{
		flags:    []string{"--interval=15s", "--min-age=1m", "--sample-bytes=512KiB", "--mapping-stacks=growing"},
		interval: 15 * time.Second, minAge: time.Minute, timeScale: 8,
		leakingRun: 6 * time.Minute, healthyRun: 7 * time.Minute, cores: 0.015,
	}
}

func (p pace) runOf(c *Case) time.Duration {
	if c.leaks() {
		return p.leakingRun
	}
	return p.healthyRun
}
