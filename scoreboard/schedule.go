package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

// usableShare of the cores is given to trials. The rest is for starting the next ones.
const usableShare = 0.8

// A result is a trial with its outcome, or with the error that kept it from being judged.
type result struct {
	trial
	outcome
	err error
}

// build makes the programs that the trials need, and installs their software.
func (r *runner) build(ctx context.Context, trials []trial) error {
	arguments := []string{"-s", "-C", r.programs, "CACHE=" + r.cache}
	for _, t := range trials {
		for _, target := range t.targets() {
			if path := filepath.Join(r.cache, target); !slices.Contains(arguments, path) {
				arguments = append(arguments, path)
			}
		}
	}
	if log, err := exec.CommandContext(ctx, "make", arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, log)
	}
	return nil
}

// executeAll runs the trials side by side, as many as the cores bear, and returns their results
// in the same order. Those that spin come last, with a core each. done may be called concurrently.
func (r *runner) executeAll(ctx context.Context, trials []trial, done func(result)) []result {
	results := make([]result, len(trials))
	var light, spinning []*result
	for i, t := range trials {
		results[i].trial = t
		if t.spins() {
			spinning = append(spinning, &results[i])
		} else {
			light = append(light, &results[i])
		}
	}
	// With the long ones first, the batch ends sooner.
	slices.SortStableFunc(light, func(a, b *result) int { return cmp.Compare(r.pace.runOf(b.Case), r.pace.runOf(a.Case)) })

	cores := float64(runtime.NumCPU())
	r.executeBatch(ctx, light, cores*usableShare, r.coresOf, done)
	r.executeBatch(ctx, spinning, cores, func(trial) float64 { return 1 }, done)
	return results
}

func (r *runner) coresOf(t trial) float64 {
	cores := r.pace.cores
	// Its verdict needs a scan in each interval.
	if t.Holder != nil {
		cores *= 3
	}
	if t.mode == busy {
		cores += t.Cores
	}
	return cores
}

// executeBatch starts each trial when there are cores for it, and the one before has started.
func (r *runner) executeBatch(ctx context.Context, batch []*result, cores float64, coresOf func(trial) float64, done func(result)) {
	thousandths := func(cores float64) int64 { return int64(cores * 1000) }
	room := semaphore.NewWeighted(thousandths(cores))
	var running sync.WaitGroup
	for _, next := range batch {
		share := thousandths(min(coresOf(next.trial), cores))
		if next.err = room.Acquire(ctx, share); next.err != nil {
			continue
		}
		starting := make(chan struct{})
		started := sync.OnceFunc(func() { close(starting) })
		running.Go(func() {
			defer room.Release(share)
			defer started()
			next.outcome, next.err = r.execute(ctx, next.trial, started)
			done(*next)
		})
		<-starting
	}
	running.Wait()
}
