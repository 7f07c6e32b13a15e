package stack

import "github.com/ebpfprof/ebpfprof/internal/kernel"

// CanLockUp reports the kernels in which reading user memory from an interrupt
// takes a lock that the interrupted code may hold.
func CanLockUp(v kernel.Version) bool {
	fixed := v >= kernel.Release(6, 3, 10) || v >= kernel.Release(6, 1, 36) && v < kernel.Release(6, 2, 0)
	return v >= kernel.Release(5, 19, 0) && !fixed
}
