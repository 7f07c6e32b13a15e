package process

import (
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// MemoryUse is how much memory a process holds, in bytes.
type MemoryUse struct {
	// Anonymous is resident or swapped out. Mapped is the whole address space.
	Anonymous, Mapped int64
}

// MemoryUse returns false if the process has gone.
func (p *Process) MemoryUse() (use MemoryUse, ok bool) {
	for key, values := range p.status() {
		kilobytes, _ := strconv.ParseInt(values[0], 10, 64)
		switch key {
		case "RssAnon", "VmSwap":
			use.Anonymous += kilobytes << 10
		case "VmSize":
			use.Mapped, ok = kilobytes<<10, true
		}
	}
	return use, ok && p.IsCurrent()
}

// IsAlive reports whether the process still has its memory, which it gives up
// before its exit is reported.
func (p *Process) IsAlive() bool {
	_, ok := p.MemoryUse()
	return ok
}

// CPUTime returns what all threads of a process have used, or 0 if it has gone.
// That of a running thread is only as fresh as the last timer tick.
func CPUTime(pid int) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(pid)<<3|schedulerClock, &used)
	return time.Duration(used.Nano())
}
