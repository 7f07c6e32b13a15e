package ebpfprofreceiver

import (
	"slices"
	"sync"
	"time"
)

// maxBacklogAge is also how old a profile Pyroscope takes by default.
const maxBacklogAge = time.Hour

// unsentInterval is an interval that has not been sent in full.
type unsentInterval struct {
	// parts has what is left of each signal. It belongs to whoever is sending.
	parts []part
	made  time.Time
	// bytes is slow the first time, and is called only for an interval that has to wait.
	bytes func() int64
}

// backlog holds intervals, oldest first. It is safe for concurrent use.
type backlog struct {
	limit int64

	mu        sync.Mutex
	intervals []*unsentInterval
	sending   *unsentInterval
	// used leaves out the newest interval, which is kept whatever its size.
	used, dropped int64
}

// add makes room for an interval by dropping the oldest.
func (b *backlog) add(p *unsentInterval) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used = 0
	for _, old := range b.intervals {
		b.used += old.bytes()
	}
	b.intervals = append(slices.DeleteFunc(b.intervals, func(old *unsentInterval) bool {
		drop := old != b.sending && (b.used > b.limit || time.Since(old.made) > maxBacklogAge)
		if drop {
			b.used, b.dropped = b.used-old.bytes(), b.dropped+1
		}
		return drop
	}), p)
}

// each offers send the intervals that are there now, and forgets those that it empties.
func (b *backlog) each(send func(p *unsentInterval, newest bool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := slices.Clone(b.intervals)
	for i, p := range waiting {
		waiting[i] = nil // So that it can be freed once it has been sent.
		if !slices.Contains(b.intervals, p) {
			continue
		}
		b.sending = p
		b.mu.Unlock()
		send(p, i == len(waiting)-1)
		b.mu.Lock()
		b.sending = nil
		if at := slices.Index(b.intervals, p); len(p.parts) == 0 {
			if at < len(b.intervals)-1 {
				b.used -= p.bytes()
			}
			b.intervals = slices.Delete(b.intervals, at, at+1)
		}
	}
}

// waiting returns how many intervals have not been sent in full.
func (b *backlog) waiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.intervals)
}

func (b *backlog) stats() (used, dropped int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used, b.dropped
}
