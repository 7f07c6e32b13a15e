// Command ebpfprof records profiles with the ebpfprof receiver, and reads them.
package main

import (
	"os"

	"github.com/ebpfprof/ebpfprof/internal/cli"
)

func main() { os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
