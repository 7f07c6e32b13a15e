package kernel

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestMissingCapabilitiesAreNamed(t *testing.T) {
	assert.Equal(t, []string{"CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"}, missingCapabilities(0))
	assert.Equal(t, []string{"CAP_PERFMON"}, missingCapabilities(1<<unix.CAP_BPF|1<<unix.CAP_SYS_PTRACE))
	assert.Empty(t, missingCapabilities(1<<unix.CAP_SYS_ADMIN|1<<unix.CAP_SYS_PTRACE))
}

func TestOnlyFixedKernelsExemptReturnProbesFromSeccomp(t *testing.T) {
	for version, exempt := range map[Version]bool{
		Release(5, 14, 0):  false, // With the syscall backported.
		Release(6, 11, 11): false,
		Release(6, 12, 13): false,
		Release(6, 12, 14): true,
		Release(6, 13, 2):  false,
		Release(6, 13, 3):  true,
		Release(7, 0, 0):   true,
	} {
		assert.Equal(t, exempt, version.exemptsReturnProbesFromSeccomp(), version)
	}
}
