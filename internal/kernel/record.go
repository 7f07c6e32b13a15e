package kernel

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// Time is CLOCK_MONOTONIC in nanoseconds, the clock of every event.
type Time uint64

// Now returns the current time.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
	return Time(now.Nano())
}

// Sub returns t minus earlier.
func (t Time) Sub(earlier Time) time.Duration { return time.Duration(t - earlier) }

// Add returns t plus d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Wall returns what the wall clock, as it is set now, showed at t.
func (t Time) Wall() time.Time { return time.Now().Add(t.Sub(Now())) }

// Record is an event in the ring buffer's own memory. It and what its methods
// return are valid only until the handler that received it returns.
type Record []byte

// As returns the record as the struct that its kind stands for.
func As[T any](r Record) *T {
	var t T
	return (*T)(unsafe.Pointer(unsafe.SliceData(r[:unsafe.Sizeof(t)])))
}

// Event returns the header that all records have.
func (r Record) Event() *bpf.SharedEvent { return As[bpf.SharedEvent](r) }

// Sample is a record of a probe, with the frames that the kernel walked.
type Sample struct {
	*bpf.SharedSample
	// Kernel has addresses. Each of User is for UserFrame.
	Kernel, User []uint64
	// Runtime is the section of a language's runtime, if there is one.
	Runtime    []uint64
	RuntimeTag bpf.SharedSectionTag
}

// AddressBits is how many bits the address of a frame has that the kernel walks.
const AddressBits = 48

// UserFrame returns the return address of one of Sample.User, and the size of its frame.
func UserFrame(word uint64) (pc, size uint64) {
	return word & (1<<AddressBits - 1), word >> AddressBits * 8
}

// Sample returns the record as a sample. It skips the sections that it does not know.
func (r Record) Sample() Sample {
	s := Sample{SharedSample: As[bpf.SharedSample](r)}
	for rest := r[unsafe.Sizeof(*s.SharedSample):]; len(rest) > 0; {
		header := As[bpf.SharedSection](rest)
		// The header is a word too.
		words := unsafe.Slice(As[uint64](rest), len(rest)/8)[1 : 1+header.Words]
		switch header.Tag {
		case bpf.SharedSectionTagSECTION_KERNEL_FRAMES:
			s.Kernel = words
		case bpf.SharedSectionTagSECTION_USER_FRAMES:
			s.User = words
		case bpf.SharedSectionTagSECTION_PYTHON_FRAMES, bpf.SharedSectionTagSECTION_HOTSPOT_COUNTS, bpf.SharedSectionTagSECTION_V8FRAMES:
			s.Runtime, s.RuntimeTag = words, header.Tag
		}
		rest = rest[8*(1+len(words)):]
	}
	return s
}

// Payload returns what is particular to a sample's kind. bpf/events.h says which of the
// types in bpf/payloads.h each kind has.
func Payload[T any](s Sample) *T {
	return As[T](unsafe.Slice((*byte)(unsafe.Pointer(&s.Payload)), unsafe.Sizeof(s.Payload)))
}

// Time returns when the sample was taken.
func (s Sample) Time() Time { return Time(s.Event.Time) }

// Comm returns a task's name from the kernel's fixed-size field.
func Comm(field *[16]int8) string {
	return unix.ByteSliceToString((*[16]byte)(unsafe.Pointer(field))[:])
}
