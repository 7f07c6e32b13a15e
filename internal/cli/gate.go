package cli

import (
	"errors"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
)

// gate is the value of --fail-on-leak.
type gate struct {
	// text is empty unless the flag was given.
	text  string
	limit int64
}

func (g *gate) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(g, "fail-on-leak", "exit with 3 if more than this has leaked, as in 0 or 1MiB, and with 4 if that cannot be told")
}

func (g *gate) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil {
		return errors.New("give a size, such as 0 or 1MiB")
	}
	g.text, g.limit = text, int64(min(bytes, math.MaxInt64))
	return nil
}

func (g *gate) String() string { return g.text }

func (*gate) Type() string { return "size" }

// check says how a recording has fared, if it was asked to.
func (g *gate) check(cmd *cobra.Command, r *report.Recording) error {
	if g.text == "" {
		return nil
	}
	status, why := summary.Gate(r.Findings(), g.limit)
	if diagnose(cmd, "--fail-on-leak: %s", why); status != 0 {
		return exitError{status, nil}
	}
	return nil
}
