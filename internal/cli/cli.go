// Package cli is the ebpfprof tool: its commands, their flags and their exit statuses.
// The packages beneath it do the commands' work.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
)

// exitError gives the exit status. Its cause is nil if there is nothing to say.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

// Run runs a command line, without the program's name, and returns the exit status.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "ebpfprof",
		Short: "Find what leaks, burns CPU or waits in unmodified Linux processes",
		Example: `  sudo ebpfprof check
  sudo ebpfprof record --leaks --pid 1234 -o shop.jsonl
  sudo ebpfprof inspect --pid 1234
  ebpfprof report shop.jsonl --http :8080`,
		Version:       version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		// Suggestions take several lines, and an error is printed as one.
		DisableSuggestions: true,
	}
	root.AddCommand(append(linuxCommands(), newReportCommand())...)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.Execute()
	if err == nil {
		return 0
	}
	exit := exitError{1, err}
	if errors.As(err, &exit); exit.cause != nil {
		diagnose(root, "%s", oneLine(exit.cause))
	}
	return exit.status
}

// version is the module's, which Go derives from the commit.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unknown"
	}
	return cmp.Or(info.Main.Version, "unknown")
}

func oneLine(err error) string {
	lines := strings.FieldsFunc(err.Error(), func(r rune) bool { return r == '\n' })
	return strings.ReplaceAll(strings.Join(slices.Compact(lines), "; "), ":;", ":")
}

// diagnose prints one line on standard error. Errors can quote a recording, so
// the line is escaped.
func diagnose(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("ebpfprof:", report.Printable(fmt.Sprintf(format, args...)))
}

// completes has the shell offer the values of a flag.
func completes(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}
