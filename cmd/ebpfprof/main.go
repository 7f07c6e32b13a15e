// Command ebpfprof reads the recordings of the ebpfprof receiver.
package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/report"
)

func main() { os.Exit(run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }

// run returns the exit status.
func run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "ebpfprof",
		Short:         "Read CPU, heap and leak profiles that the ebpfprof receiver recorded",
		SilenceUsage:  true,
		SilenceErrors: true,
		// Suggestions take several lines, and an error is printed as one.
		DisableSuggestions: true,
	}
	root.AddCommand(newReportCommand())
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.Execute(); err != nil {
		diagnose(root, "%v", err)
		return 1
	}
	return 0
}

// diagnose prints one line on standard error. Errors can quote a recording, so
// the line is escaped.
func diagnose(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("ebpfprof:", report.Printable(fmt.Sprintf(format, args...)))
}
