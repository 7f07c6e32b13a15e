package elffile

import "github.com/ebpfprof/ebpfprof/internal/kernel/slowio"

// Load reads the headers of src, and all else that a File reads only once: sections,
// dynamic entries, ids, soname and Go version. Asking for those then never waits, nor
// can a later timeout be remembered as their absence. It closes src on error.
func Load(src *slowio.File) (*File, error) {
	f, err := New(src)
	if err == nil {
		f.sections()
		f.dynamic()
		f.ids()
		f.goVersion()
		f.soname()
	}
	if src.Timeouts() > 0 {
		_ = src.Close()
		return nil, slowio.ErrTimeout
	}
	return f, err
}

// Attempt calls read, and returns slowio.ErrTimeout if a read of f timed out meanwhile.
// What read found, or did not find, must then be thrown away.
func (f *File) Attempt(read func()) error {
	src, canTimeOut := f.src.(*slowio.File)
	if !canTimeOut {
		read()
		return nil
	}
	before := src.Timeouts()
	read()
	if src.Timeouts() != before {
		return slowio.ErrTimeout
	}
	return nil
}

// Via returns a view of f that reads through w, and is as safe for concurrent use
// as w is. What is found through it holds only if w.Err is nil. w may be nil.
func (f *File) Via(w *slowio.Waiter) *File {
	src, canTimeOut := f.src.(*slowio.File)
	if !canTimeOut || w == nil {
		return f
	}
	view := *f
	view.src = w.Reader(src)
	return &view
}
