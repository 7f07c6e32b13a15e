// Package descriptors keeps the receiver from using up the collector's descriptors,
// which its exporters need too.
package descriptors

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Check fails for a descriptor that must not be kept, because it lies in the last
// quarter of the limit. The kernel hands out the lowest free one, so that quarter
// stays for others without anything being counted.
func Check(fd int) error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(fd) >= limit.Cur/4*3 {
		return fmt.Errorf("three quarters of the limit of %d are in use: %w", limit.Cur, unix.EMFILE)
	}
	return nil
}

// RanOut reports whether an error is for want of descriptors.
func RanOut(err error) bool { return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) }
