package slowio

import (
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// chunkSize is the least that a worker is asked to read. maxChunks of those are kept,
	// for the small reads nearby and for a non-blocking reader that tries again.
	chunkSize = 16 << 10
	maxChunks = 64
)

// Waiter limits how long a task of many reads waits in all, so that a source that
// is merely slow cannot stretch it. It also remembers a timeout, which a parser may
// take for a missing table. It is not safe for concurrent use.
type Waiter struct {
	err    error
	chunks *simplelru.LRU[chunkKey, *Job[[]byte]]

	// A blocking Waiter has these.
	limit  time.Duration
	waited map[Source]time.Duration
	// A non-blocking one has this.
	allowances map[Source]*Allowance
}

type chunkKey struct {
	file  *File
	start int64
}

func newChunks() *simplelru.LRU[chunkKey, *Job[[]byte]] {
	chunks, _ := simplelru.NewLRU[chunkKey, *Job[[]byte]](maxChunks, nil) // Only a size below 1 fails.
	return chunks
}

// Blocking returns a Waiter that gives up on a Source that has taken limit in all.
func Blocking(limit time.Duration) *Waiter {
	return &Waiter{chunks: newChunks(), limit: limit, waited: map[Source]time.Duration{}}
}

// NonBlocking returns a Waiter for the holder of the event lock. Its readers wait for
// no more than an Allowance, and then fail with ErrPending while the read goes on.
func NonBlocking() *Waiter {
	return &Waiter{chunks: newChunks(), allowances: map[Source]*Allowance{}}
}

// Err returns the first timeout since Clear. While there is one, all reads fail.
// A nil Waiter has none.
func (w *Waiter) Err() error {
	if w == nil {
		return nil
	}
	return w.err
}

// Note remembers err if it is the first timeout, and returns it.
func (w *Waiter) Note(err error) error {
	if w.err == nil && errors.Is(err, ErrTimeout) {
		w.err = err
	}
	return err
}

// Clear forgets the timeout.
func (w *Waiter) Clear() { w.err = nil }

// Renew also forgets how long each Source has taken, and what has been read.
func (w *Waiter) Renew() {
	w.Clear()
	clear(w.waited)
	clear(w.allowances)
	w.chunks.Purge()
}

// Forgive takes some time off what each Source has taken, for a task that has made progress.
func (w *Waiter) Forgive(d time.Duration) {
	for s, waited := range w.waited {
		w.waited[s] = max(0, waited-d)
	}
}

// Do charges the time that work takes to s, or fails without calling it if s has
// had its time. It is for a blocking Waiter, and work must have a deadline of its own.
func (w *Waiter) Do(s Source, work func() error) error {
	if w.err != nil || w.waited[s] >= w.limit {
		return w.Note(ErrTimeout)
	}
	began := time.Now()
	err := work()
	if took := time.Since(began); took > prompt {
		w.waited[s] += took
	}
	return w.Note(err)
}

// Reader is a File whose reads go through a Waiter.
type Reader struct {
	*File
	waiter *Waiter
}

// Reader returns a reader of f.
func (w *Waiter) Reader(f *File) Reader { return Reader{f, w} }

// ReadAt implements io.ReaderAt.
func (r Reader) ReadAt(p []byte, offset int64) (n int, err error) {
	w := r.waiter
	if w.err != nil {
		return 0, w.err
	}
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	if n, ok := r.readCached(p, offset); ok {
		return n, endOfFile(n, p)
	}
	if w.allowances != nil || len(p) < chunkSize {
		n, err = r.readChunks(p, offset)
		return n, w.Note(err)
	}
	err = w.Do(r.source, func() (err error) {
		n, err = r.readOnWorker(p, offset)
		return err
	})
	return n, err
}

func (r Reader) readChunks(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		chunk, err := r.chunk(at &^ (chunkSize - 1))
		if err != nil {
			return n, err
		}
		into := int(at & (chunkSize - 1))
		if into >= len(chunk) {
			return n, io.EOF
		}
		n += copy(p[n:], chunk[into:])
	}
	return n, nil
}

func (r Reader) chunk(start int64) ([]byte, error) {
	w, key := r.waiter, chunkKey{r.File, start}
	job, known := w.chunks.Get(key)
	if (!known || !job.IsDone()) && r.source.IsOverdue() {
		return nil, ErrTimeout
	}
	if !known {
		job = r.startChunk(start)
		w.chunks.Add(key, job)
	}
	if !job.IsDone() {
		return nil, ErrPending
	}
	chunk, err := job.Result()
	if err != nil && !errors.Is(err, io.EOF) {
		w.chunks.Remove(key)
		return nil, err
	}
	return chunk, nil
}

// startChunk returns once the chunk has been read, or a non-blocking Waiter can wait no longer.
func (r Reader) startChunk(start int64) *Job[[]byte] {
	w, chunk := r.waiter, make([]byte, chunkSize)
	if w.allowances == nil {
		job, n := newJob[[]byte](), 0
		err := w.Do(r.source, func() (err error) {
			n, err = r.readOnWorker(chunk, start)
			return err
		})
		job.finish(chunk[:n], err)
		return job
	}
	job := Start(func() ([]byte, error) {
		n, err := r.readOnWorker(chunk, start)
		return chunk[:n], err
	})
	if w.allowances[r.source] == nil {
		w.allowances[r.source] = &Allowance{}
	}
	job.Await(w.allowances[r.source])
	return job
}
