package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

func TestKernelsThatCanLockUpAreRefused(t *testing.T) {
	for version, safe := range map[kernel.Version]bool{
		kernel.Release(5, 18, 19): true,
		kernel.Release(5, 19, 0):  false,
		kernel.Release(6, 0, 19):  false,
		kernel.Release(6, 1, 35):  false,
		kernel.Release(6, 1, 36):  true,
		kernel.Release(6, 1, 300): true,
		kernel.Release(6, 2, 16):  false,
		kernel.Release(6, 3, 9):   false,
		kernel.Release(6, 3, 10):  true,
		kernel.Release(6, 4, 0):   true,
	} {
		if err := checkKernel(config.Default().CPU, version); safe {
			assert.NoError(t, err, version)
		} else {
			assert.ErrorContains(t, err, "cpu.allow_unsafe_kernel", version)
		}
		assert.NoError(t, checkKernel(config.CPU{Stacks: config.KernelStacksOnly}, version))
		assert.NoError(t, checkKernel(config.CPU{AllowUnsafeKernel: true}, version))
	}
}
