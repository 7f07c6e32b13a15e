package process

import (
	"cmp"
	"encoding/binary"
	"os"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// sidebandBytes is each CPU's buffer. It holds the records of about 80 execs.
const sidebandBytes = 64 << 10

// maxChanges bounds those that wait for the events before them. Further ones count as lost.
const maxChanges = 1 << 16

type changeKind int

const (
	// mapped is new executable memory.
	mapped changeKind = iota
	// replaced is an exec's new, empty address space.
	replaced
	// reused is a new process under the pid.
	reused
)

type change struct {
	time    kernel.Time
	pid     uint32
	kind    changeKind
	mapping Mapping
}

// sideband reads perf's records of executable mappings, for which BPF has no
// tracepoint. They arrive even if the process is gone before /proc can be read.
type sideband struct {
	events  *kernel.PerCPU
	buffers map[int][]byte
	// queue is in order of time, and complete up to filled.
	queue  []change
	filled kernel.Time
	// lastReplacement has, for each pid in the queue, its latest exec or fork.
	lastReplacement map[uint32]kernel.Time
	// gaps counts the times that records were lost.
	gaps int64
}

// openSideband starts the records. If prompt, each one wakes the ring's reader.
func openSideband(ring *kernel.Ring, prompt bool) (*sideband, error) {
	s := &sideband{buffers: map[int][]byte{}, lastReplacement: map[uint32]kernel.Time{}}
	attr := unix.PerfEventAttr{
		Type:        unix.PERF_TYPE_SOFTWARE,
		Config:      unix.PERF_COUNT_SW_DUMMY,
		Sample_type: unix.PERF_SAMPLE_TIME,
		Clockid:     unix.CLOCK_MONOTONIC,
		Wakeup:      sidebandBytes / 8,
		Bits: unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec |
			unix.PerfBitSampleIDAll | unix.PerfBitUseClockID | unix.PerfBitWatermark,
	}
	if prompt {
		attr.Wakeup = 1
	}
	var err error
	s.events, err = kernel.OpenPerCPU(attr, func(fd int) (func(), error) {
		buffer, err := unix.Mmap(fd, 0, os.Getpagesize()+sidebandBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, err
		}
		s.buffers[fd] = buffer
		tearDown := func() {
			s.readBuffer(buffer)
			delete(s.buffers, fd)
			_ = unix.Munmap(buffer)
		}
		if err := ring.Watch(fd); err != nil {
			tearDown()
			return nil, err
		}
		return tearDown, nil
	})
	return s, err
}

func (s *sideband) fill() {
	s.filled = kernel.Now()
	for _, buffer := range s.buffers {
		s.readBuffer(buffer)
	}
}

func (s *sideband) readBuffer(buffer []byte) {
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&buffer[0]))
	head, tail := atomic.LoadUint64(&control.Data_head), control.Data_tail
	if head == tail {
		return
	}
	data := buffer[len(buffer)-sidebandBytes:]
	records := make([]byte, head-tail)
	copy(records[copy(records, data[tail%sidebandBytes:]):], data)
	atomic.StoreUint64(&control.Data_tail, head)

	known := len(s.queue)
	for len(records) > 0 {
		size := binary.NativeEndian.Uint16(records[6:])
		s.parse(records[:size])
		records = records[size:]
	}
	if len(s.queue) == known {
		return
	}
	// Only the end is sorted, or a reader that has fallen behind would get ever slower.
	byTime := func(a, b change) int { return cmp.Compare(a.time, b.time) }
	from, _ := slices.BinarySearchFunc(s.queue[:known], slices.MinFunc(s.queue[known:], byTime), byTime)
	slices.SortStableFunc(s.queue[from:], byTime)
}

// parse queues one record, laid out as in perf_event_open(2).
func (s *sideband) parse(record []byte) {
	u32 := func(at int) uint32 { return binary.NativeEndian.Uint32(record[at:]) }
	u64 := func(at int) uint64 { return binary.NativeEndian.Uint64(record[at:]) }
	c := change{time: kernel.Time(u64(len(record) - 8)), pid: u32(8)}
	switch misc := binary.NativeEndian.Uint16(record[4:]); {
	case u32(0) == unix.PERF_RECORD_LOST || len(s.queue) >= maxChanges:
		s.gaps++
		return
	case c.pid == 0: // Outside the collector's namespace.
		return
	case u32(0) == unix.PERF_RECORD_MMAP2:
		path := unix.ByteSliceToString(record[72 : len(record)-8])
		c.mapping = newMapping(u64(16), u64(16)+u64(24), u64(32), unix.Mkdev(u32(40), u32(44)), u64(48), path)
	case u32(0) == unix.PERF_RECORD_COMM && misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		c.kind = replaced
	case u32(0) == unix.PERF_RECORD_FORK && c.pid == u32(16):
		c.kind = reused
	default:
		return
	}
	if c.kind != mapped {
		s.lastReplacement[c.pid] = max(c.time, s.lastReplacement[c.pid])
	}
	s.queue = append(s.queue, c)
}

// next removes and returns the oldest change, if it was made by the given time.
func (s *sideband) next(until kernel.Time) (change, bool) {
	if until > s.filled {
		s.fill()
	}
	if len(s.queue) == 0 || s.queue[0].time > until {
		return change{}, false
	}
	c := s.queue[0]
	s.queue = s.queue[1:]
	if s.lastReplacement[c.pid] == c.time {
		delete(s.lastReplacement, c.pid)
	}
	return c, true
}

// isReplaced reports an exec or a reuse of pid after since that is yet to be applied.
func (s *sideband) isReplaced(pid uint32, since kernel.Time) bool {
	s.fill()
	return s.lastReplacement[pid] > since
}
