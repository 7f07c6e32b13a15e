package ebpfprofreceiver

import (
	"slices"
	"sync"
	"time"
)

const (
	defaultBacklogBytes = 16 << 20
	// maxBacklogAge is also how old a profile Pyroscope takes by default.
	maxBacklogAge = time.Hour
)

// parcel is an interval that has not been sent in full.
type parcel struct {
	// parts has what is left of each signal. It belongs to whoever is sending.
	parts []part
	made  time.Time
	// bytes is slow the first time, and is called only for a parcel that has to wait.
	bytes func() int64
}

// backlog holds parcels, oldest first. It is safe for concurrent use.
type backlog struct {
	limit int64

	mu      sync.Mutex
	parcels []*parcel
	sending *parcel
	// used leaves out the newest parcel, which is kept whatever its size.
	used, dropped int64
}

// add makes room for a parcel by dropping the oldest.
func (b *backlog) add(p *parcel) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used = 0
	for _, old := range b.parcels {
		b.used += old.bytes()
	}
	b.parcels = append(slices.DeleteFunc(b.parcels, func(old *parcel) bool {
		drop := old != b.sending && (b.used > b.limit || time.Since(old.made) > maxBacklogAge)
		if drop {
			b.used, b.dropped = b.used-old.bytes(), b.dropped+1
		}
		return drop
	}), p)
}

// each offers send the parcels that are there now, and forgets those that it empties.
func (b *backlog) each(send func(p *parcel, newest bool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := slices.Clone(b.parcels)
	for i, p := range waiting {
		if waiting[i] = nil; !slices.Contains(b.parcels, p) {
			continue
		}
		b.sending = p
		b.mu.Unlock()
		send(p, i == len(waiting)-1)
		b.mu.Lock()
		b.sending = nil
		if at := slices.Index(b.parcels, p); len(p.parts) == 0 {
			if at < len(b.parcels)-1 {
				b.used -= p.bytes()
			}
			b.parcels = slices.Delete(b.parcels, at, at+1)
		}
	}
}

// waiting returns how many intervals have not been sent in full.
func (b *backlog) waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.parcels)
}

func (b *backlog) stats() (used, dropped int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used, b.dropped
}
