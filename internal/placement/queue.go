package placement

import "sync"

// queue does slow work for one process in order, and without the event lock. It is
// itself used under that lock. The zero value is idle.
type queue struct{ last chan struct{} }

// add runs work after the work before it, as part of running.
func (q *queue) add(running *sync.WaitGroup, work func()) {
	before, done := q.idle(), make(chan struct{})
	q.last = done
	running.Go(func() {
		defer close(done)
		<-before
		work()
	})
}

// idle returns a channel that is closed when the work added so far is done. It is the
// same one until more is added.
func (q *queue) idle() <-chan struct{} {
	if q.last == nil {
		q.last = make(chan struct{})
		close(q.last)
	}
	return q.last
}
