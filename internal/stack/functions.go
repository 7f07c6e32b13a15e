package stack

import "github.com/ebpfprof/ebpfprof/internal/stack/runtimes"

// unusedIntervals is how long a function is kept that no stack refers to, once room is short.
const unusedIntervals = 8

// noFunction stands for one that there was no room for.
var noFunction = runtimes.Function{Name: "[too many functions]"}

// functions numbers those of the runtimes, so that a stack keeps its names after their code is gone.
// A number is never used again.
type functions struct {
	byName      map[runtimes.Function]*function
	byID        map[uint64]*function
	lastID      uint64
	interval    int
	used, limit int64
}

type function struct {
	runtimes.Function
	id     uint64
	usedIn int
}

func (f *function) size() int64 { return int64(entryBytes + len(f.Name) + len(f.File)) }

func (fs *functions) frameOf(from runtimes.Frame) frame {
	f := fs.byName[*from.Function]
	if f == nil {
		if f = (&function{Function: *from.Function, id: fs.lastID + 1}); fs.used+f.size() > fs.limit {
			return frame{kind: inRuntime}
		}
		if fs.byID == nil {
			fs.byName, fs.byID = map[runtimes.Function]*function{}, map[uint64]*function{}
		}
		fs.byName[f.Function], fs.byID[f.id], fs.lastID, fs.used = f, f, f.id, fs.used+f.size()
	}
	f.usedIn = fs.interval
	return frame{inRuntime, f.id, uint64(from.Line)}
}

// use returns a function, and keeps it through the next sweeps.
func (fs *functions) use(id uint64) runtimes.Function {
	f := fs.byID[id]
	if f == nil {
		return noFunction
	}
	f.usedIn = fs.interval
	return f.Function
}

// sweep ends an interval.
func (fs *functions) sweep() {
	fs.interval++
	if fs.used < fs.limit/2 {
		return
	}
	for id, f := range fs.byID {
		if fs.interval-f.usedIn > unusedIntervals {
			delete(fs.byID, id)
			delete(fs.byName, f.Function)
			fs.used -= f.size()
		}
	}
}
