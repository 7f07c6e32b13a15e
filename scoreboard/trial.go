package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

const (
	quiet, busy = "quiet", "busy"

	pollEvery = 500 * time.Millisecond
	// patienceToAttach is for a recorder that starts beside many others.
	patienceToAttach = time.Minute
)

// A trial is one run of a case in one mode.
type trial struct {
	*Case
	mode string
	run  int
}

func (t trial) String() string { return t.Name + "/" + t.mode }

func (t trial) spins() bool { return t.Spins && t.mode == busy }

// A runner has what all trials share.
type runner struct {
	// All paths are absolute. Each trial gets a directory in output.
	tool, programs, cache, output string
	pace                          pace
	// enough, if it is set, can end a trial before its time.
	enough func(outcome) bool
}

// An execution is a trial while it runs.
type execution struct {
	*runner
	trial
	dir       string
	variables map[string]string
	truth     truthLog
	// endings has room for the name of each process.
	endings   chan string
	processes []*process
	files     []*os.File
	// measured returns the ids of the program's processes.
	measured func() []int
}

// execute runs a trial and judges it. It calls started when the next trial may start: once the
// recorder has loaded its probes, or at once if that is only done later.
func (r *runner) execute(ctx context.Context, t trial, started func()) (outcome, error) {
	e := &execution{runner: r, trial: t, endings: make(chan string, 4)}
	e.dir = filepath.Join(r.output, fmt.Sprintf("%s-%s-%d", t.Name, t.mode, t.run))
	defer e.close()
	if t.AttachAfter > 0 {
		started()
	}
	if err := e.prepare(ctx); err != nil {
		return outcome{}, err
	}
	if err := e.start(ctx); err != nil {
		return outcome{}, err
	}
	probed, err := e.awaitProbes(ctx)
	if err != nil {
		return outcome{}, err
	}
	started()
	if err := e.watch(ctx, probed); err != nil {
		return outcome{}, err
	}

	stopped := time.Now()
	e.close()
	seen, err := e.evidence(probed, stopped)
	if err == nil && t.Advice != nil {
		seen.advice, err = e.advice(ctx)
	}
	if err == nil && t.leaks() {
		seen.screens, err = e.screens(ctx)
	}
	if err != nil {
		return outcome{}, err
	}
	return judge(t.Case, r.pace, seen)
}

// close ends the processes, the last one first.
func (e *execution) close() {
	for _, p := range slices.Backward(e.processes) {
		p.end()
	}
	for _, file := range e.files {
		file.Close()
	}
	e.processes, e.files = nil, nil
}

func (e *execution) recording() string { return filepath.Join(e.dir, "recording.jsonl") }

// timeLimit ends a recorder or a client that the scoreboard has left behind.
func (e *execution) timeLimit() time.Duration { return e.pace.runOf(e.Case) + 2*patienceToAttach }

// prepare makes the directory and the variables, and runs the case's setup.
func (e *execution) prepare(ctx context.Context) error {
	if err := os.RemoveAll(e.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(e.dir, 0o755); err != nil {
		return err
	}
	port, err := freePort()
	if err != nil {
		return err
	}
	e.variables = map[string]string{
		"BIN": filepath.Join(e.cache, "bin"), "CACHE": e.cache, "PROGRAMS": e.programs, "DIR": e.dir,
		"PORT": strconv.Itoa(port), "LOAD": e.mode, "TIME_SCALE": strconv.Itoa(e.pace.timeScale),
		"TIME_LIMIT": strconv.Itoa(int(e.timeLimit().Seconds())),
	}
	if e.spins() {
		e.variables["LOAD"] = "spin"
	}
	if e.Setup == "" {
		return nil
	}
	setup := exec.CommandContext(ctx, "sh", "-ec", e.Setup)
	setup.Dir, setup.Env = e.dir, e.environment()
	if log, err := setup.CombinedOutput(); err != nil {
		return fmt.Errorf("setup: %w: %s", err, log)
	}
	return nil
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("find a free port: %w", err)
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

// awaitProbes returns when the recorder said that it had begun.
func (e *execution) awaitProbes(ctx context.Context) (time.Time, error) {
	for deadline := time.Now().Add(patienceToAttach); time.Now().Before(deadline); {
		if log, _ := os.ReadFile(filepath.Join(e.dir, "recorder.log")); saysRecording(log) {
			return time.Now(), nil
		}
		if err := e.sleep(ctx, 100*time.Millisecond); err != nil {
			return time.Time{}, err
		}
	}
	return time.Time{}, fmt.Errorf("the recorder did not begin within %v", patienceToAttach)
}

// sleep fails if one of the processes ends, since all should run until they are stopped.
func (e *execution) sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case name := <-e.endings:
		return fmt.Errorf("the %s ended early: %s", name, lastLine(filepath.Join(e.dir, name+".log")))
	case <-time.After(duration):
		return nil
	}
}

// watch waits until the trial is over, and measures real software meanwhile.
func (e *execution) watch(ctx context.Context, probed time.Time) error {
	// The extra poll lets the last interval end.
	for time.Since(probed) < e.pace.runOf(e.Case)+pollEvery {
		if err := e.sleep(ctx, pollEvery); err != nil {
			return err
		}
		if e.leaks() && !e.countsItself() {
			e.truth.addMemory(time.Now(), memoryOf(e.measured()))
		}
		if e.enough == nil {
			continue
		}
		seen, err := e.evidence(probed, time.Now())
		if err != nil {
			return err
		}
		if o, err := judge(e.Case, e.pace, seen); err == nil && e.enough(o) {
			break
		}
	}
	return nil
}

// evidence leaves out the intervals that ended after until, when the program may have been gone.
func (e *execution) evidence(probed, until time.Time) (evidence, error) {
	file, err := os.Open(e.recording())
	if err != nil {
		return evidence{}, err
	}
	defer file.Close()
	intervals, err := readIntervals(file)
	intervals = slices.DeleteFunc(intervals, func(i interval) bool { return i.end.After(until) })
	return evidence{probed: probed, intervals: intervals, truth: e.truth.snapshot()}, err
}

// advice returns what the tool's report advises about the whole recording.
func (e *execution) advice(ctx context.Context) ([]string, error) {
	text, err := exec.CommandContext(ctx, e.tool, "report", "--format=json", e.recording()).Output()
	if err != nil {
		return nil, fmt.Errorf("run report: %w", err)
	}
	var report struct{ Processes []struct{ Advice []string } }
	if err := json.Unmarshal(text, &report); err != nil {
		return nil, fmt.Errorf("read the report: %w", err)
	}
	var advice []string
	for _, p := range report.Processes {
		advice = append(advice, p.Advice...)
	}
	return advice, nil
}
