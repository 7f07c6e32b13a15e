package kernel

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// CheckHost finds what would otherwise show as a bare EPERM, or as wrong data.
func CheckHost() error {
	if err := checkCapabilities(); err != nil {
		return err
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc does not show this process's PID namespace: mount a proc filesystem of that namespace there")
	}
	return nil
}

// Explain wraps the error of a kernel operation with what to do about it. It
// returns nil for nil.
func Explain(action string, err error) error {
	var rejected *ebpf.VerifierError
	hint := ""
	switch {
	case err == nil:
		return nil
	case errors.As(err, &rejected) && len(rejected.Log) > 0, errors.Is(err, ebpf.ErrNotSupported):
		hint = " (needs Linux 5.15 or later with BTF, perf events and uprobes)"
	case errors.Is(err, os.ErrPermission):
		hint = " (" + whyForbidden() + ")"
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.E2BIG):
		hint = " (lower limits.ring_bytes or limits.live_blocks, or allow the collector more memory)"
	case errors.Is(err, unix.EMFILE):
		hint = " (raise the collector's limit on open files)"
	}
	return fmt.Errorf("%s: %w%s", action, err, hint)
}
