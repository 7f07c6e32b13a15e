// Scoreboard runs ebpfprof on programs that leak and on programs that do not, and prints what it
// found, missed and falsely reported. README.md has the method. Run it as root, in the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

var errBarsNotMet = errors.New("the bars are not met")

type options struct {
	tool, mode, kind, keep string
	names                  *regexp.Regexp
	runs                   int
	realTime               bool
	duration               time.Duration
}

func main() {
	log.SetFlags(0)
	o := options{names: regexp.MustCompile("")}
	flag.StringVar(&o.tool, "tool", "dist/ebpfprof", "`path` of the tool")
	flag.TextVar(o.names, "run", regexp.MustCompile(""), "run only the cases whose names match this `regexp`")
	flag.StringVar(&o.mode, "mode", "", "run only in this `mode`: quiet or busy")
	flag.StringVar(&o.kind, "kind", "", "run only cases of this `kind`: leaking or healthy")
	flag.IntVar(&o.runs, "runs", 1, "how many times each case is run")
	flag.BoolVar(&o.realTime, "real-time", false, "use the collector's defaults instead of the tool's")
	flag.DurationVar(&o.duration, "duration", 0, "how long each case is recorded (default 45s, or 55s if it is healthy; 6m and 7m in real time)")
	flag.StringVar(&o.keep, "keep", "", "keep recordings and logs in this `directory`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := o.run(ctx)
	stop()
	if err != nil {
		log.Fatal("scoreboard: ", err)
	}
}

// trials returns the runs that the options select.
func (o options) trials(cases []*Case) ([]trial, error) {
	if !slices.Contains([]string{"", quiet, busy}, o.mode) || !slices.Contains([]string{"", "leaking", "healthy"}, o.kind) {
		return nil, errors.New("-mode must be quiet or busy, and -kind leaking or healthy")
	}
	var trials []trial
	for _, c := range cases {
		if !o.names.MatchString(c.Name) || o.kind != "" && c.leaks() != (o.kind == "leaking") {
			continue
		}
		for _, mode := range []string{quiet, busy} {
			for run := 1; run <= o.runs && (o.mode == "" || o.mode == mode); run++ {
				trials = append(trials, trial{c, mode, run})
			}
		}
	}
	if len(trials) == 0 {
		return nil, errors.New("the flags select no case")
	}
	return trials, nil
}

func (o options) pace() pace {
	p := scaledDown()
	if o.realTime {
		p = realTime()
	}
	if o.duration > 0 {
		p.leakingRun, p.healthyRun = o.duration, o.duration
	}
	return p
}

// newRunner takes paths that may be relative. root is the repository's.
func newRunner(root, tool, output string, p pace) (*runner, error) {
	r := &runner{
		tool: tool, output: output, pace: p,
		programs: filepath.Join(root, "scoreboard/testdata"), cache: filepath.Join(root, ".cache/scoreboard"),
	}
	for _, path := range []*string{&r.tool, &r.output, &r.programs, &r.cache} {
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return nil, err
		}
		*path = absolute
	}
	if _, err := os.Stat(r.tool); err != nil {
		return nil, fmt.Errorf("find the tool, which `make build` makes: %w", err)
	}
	return r, nil
}

func (o options) run(ctx context.Context) error {
	cases, err := loadCases(os.DirFS("scoreboard/cases"))
	if err != nil {
		return err
	}
	if len(cases) == 0 {
		return errors.New("scoreboard/cases has no cases: run this in the repository's root")
	}
	trials, err := o.trials(cases)
	if err != nil {
		return err
	}
	output := o.keep
	if output == "" {
		if output, err = os.MkdirTemp("", "scoreboard"); err != nil {
			return err
		}
		defer os.RemoveAll(output)
		// A server may drop its privileges.
		if err := os.Chmod(output, 0o755); err != nil {
			return err
		}
	}
	r, err := newRunner(".", o.tool, output, o.pace())
	if err != nil {
		return err
	}
	if err := r.build(ctx, trials); err != nil {
		return err
	}

	began := time.Now()
	results := r.executeAll(ctx, trials, func(done result) { log.Printf("%v: %s", done.trial, done.summary()) })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	writeCases(os.Stdout, results)
	fmt.Println()
	writeTotals(os.Stdout, results)
	fmt.Printf("\n%d runs took %v.\n", len(results), time.Since(began).Round(time.Second))
	unmet := shortfalls(results, o.runs)
	for _, sentence := range unmet {
		fmt.Println("-", sentence)
	}
	if len(unmet) > 0 {
		return errBarsNotMet
	}
	return nil
}
