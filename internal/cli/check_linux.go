package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/diagnosis"
	"github.com/ebpfprof/ebpfprof/internal/cli/report"
)

func newCheckCommand() *cobra.Command {
	var pid int
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Say what this kernel and these privileges allow",
		Long: `Check tries each feature for a moment, on its own process, and gives the fix for
each that does not work. It fails only if nothing can be profiled.`,
		Example: `  sudo ebpfprof check
  sudo ebpfprof check --pid 1234`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("pid") {
				return checkHost(cmd)
			}
			if err := requireProcess(pid); err != nil {
				return err
			}
			if err := checkHost(cmd); err != nil {
				return err
			}
			source, why, err := diagnosis.Heap(pid)
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "\nHeap source of pid %d: %s\n%s\n", pid, source, report.Printable(why))
			}
			return err
		},
	}
	cmd.Flags().IntVarP(&pid, "pid", "p", 0, "also say which heap source this process would get, and why")
	return cmd
}

func checkHost(cmd *cobra.Command) (fatal error) {
	for _, f := range diagnosis.Host(cmd.Context()) {
		verdict, detail := "yes", f.Note
		if errors.Is(f.Gap, diagnosis.ErrNotTried) {
			verdict, detail = "?", f.Gap.Error()
		} else if f.Gap != nil {
			verdict, detail = "no", oneLine(f.Gap)
			if f.Essential {
				fatal = errors.New("nothing can be profiled until the first gaps are closed")
			}
		}
		if detail != "" {
			detail = ": " + report.Printable(detail)
		}
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "%-4s %s%s\n", verdict, f.Feature, detail)
	}
	return fatal
}
