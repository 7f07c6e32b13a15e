//go:build !linux

package cli

import "github.com/spf13/cobra"

// Elsewhere, recordings can only be read.
func linuxCommands() []*cobra.Command { return nil }
