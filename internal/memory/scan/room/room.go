// Package room bounds the memory and the time of one scan.
//
// A scan is many nested loops, any of which can run out of either. Instead of passing errors up
// through them all, they call Stop, which unwinds to the nearest Run.
package room

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrFull is the error of work that needs more memory than it may take.
var ErrFull = errors.New("out of room")

const (
	// step is how much of an Array is paid for at once, until it is 16 times as large.
	step = 64 << 10
	// askEvery is how many bytes may be taken before Spare is asked again.
	askEvery = 32 << 20
)

// Room is the allowance of one scan. It is not safe for concurrent use.
type Room struct {
	// Spare, unless it is nil, returns how many more bytes the host can do without just now.
	Spare func() int64

	ctx                        context.Context
	limit, used, peak, askedAt int64
	arrays                     []interface{ Release() }
}

// New returns room for limit bytes, until ctx ends. The caller must Release it.
func New(ctx context.Context, limit int64) *Room { return &Room{ctx: ctx, limit: limit} }

type stopped struct{ error }

// Run calls work, and returns the error that it was stopped with.
func (r *Room) Run(work func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case stopped:
			err = cause.error
		default:
			panic(cause)
		}
	}()
	work()
	return nil
}

// Stop ends the work of Run.
func (r *Room) Stop(err error) { panic(stopped{err}) }

// Check stops the work if its time is up.
func (r *Room) Check() {
	if r.ctx.Err() != nil {
		r.Stop(context.Cause(r.ctx))
	}
}

// Take pays for memory that lies outside Arrays, or stops the work with ErrFull.
func (r *Room) Take(bytes int64) {
	if bytes > r.Left() {
		r.Stop(ErrFull)
	}
	if r.Spare != nil && r.used+bytes > r.askedAt+askEvery {
		if r.Spare() < bytes+askEvery {
			r.Stop(fmt.Errorf("%w: the host or the cgroup is short of memory", ErrFull))
		}
		r.askedAt = r.used + bytes
	}
	r.used += bytes
	r.peak = max(r.peak, r.used)
}

// Left returns how many bytes may still be taken.
func (r *Room) Left() int64 { return r.limit - r.used }

// Peak returns the most bytes that were in use at once.
func (r *Room) Peak() int64 { return r.peak }

// Release empties all Arrays, and forgets what has been taken.
func (r *Room) Release() {
	for _, a := range r.arrays {
		a.Release()
	}
	r.used, r.askedAt = 0, 0
}

// Array is a slice outside Go's heap, so that it grows without copying, and its memory goes back at
// once. T must have no pointers. Items moves when it grows.
type Array[T any] struct {
	Items []T

	room    *Room
	mapping []byte
	paid    int
}

// NewArray returns an empty array.
func NewArray[T any](r *Room) *Array[T] {
	a := &Array[T]{room: r}
	r.arrays = append(r.arrays, a)
	return a
}

// Append adds an item.
func (a *Array[T]) Append(item T) {
	if len(a.Items) == cap(a.Items) {
		a.grow()
	}
	a.Items = append(a.Items, item)
}

// Len returns the number of items, which a scan's 32-bit indexes can always hold.
func (a *Array[T]) Len() uint32 { return uint32(len(a.Items)) }

// Reset drops the items, and keeps their memory.
func (a *Array[T]) Reset() { a.Items = a.Items[:0] }

func (a *Array[T]) grow() {
	const maxItems = 1<<31 - 1<<24
	if len(a.Items) > maxItems {
		a.room.Stop(ErrFull)
	}
	more := step
	if a.paid >= 16*step {
		more = 16 * step
	}
	a.room.Take(int64(more))
	a.paid += more
	if a.paid > len(a.mapping) {
		a.remap(2 * a.paid)
	}
	var item T
	a.Items = unsafe.Slice((*T)(unsafe.Pointer(&a.mapping[0])), a.paid/int(unsafe.Sizeof(item)))[:len(a.Items)]
}

func (a *Array[T]) remap(size int) {
	var mapping []byte
	var err error
	if a.mapping == nil {
		mapping, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	} else {
		mapping, err = unix.Mremap(a.mapping, size, unix.MREMAP_MAYMOVE)
	}
	if err != nil {
		a.room.Stop(fmt.Errorf("%w: %w", ErrFull, err))
	}
	// Lookups jump about in a large array, and huge pages make them faster.
	if a.mapping = mapping; a.paid > 8<<20 {
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	}
}

// Release empties the array, and gives its memory back.
func (a *Array[T]) Release() {
	if a.mapping != nil {
		_ = unix.Munmap(a.mapping)
	}
	a.room.used -= int64(a.paid)
	a.Items, a.mapping, a.paid = nil, nil, 0
}
