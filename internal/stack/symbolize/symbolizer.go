// Package symbolize names addresses in ELF files, in the kernel and in JIT code.
//
// It is made for batches: tables are streamed for the addresses that are new,
// and it is the resulting frames that are cached. Frames are shared between
// calls and must not be changed.
package symbolize

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// DefaultCacheBytes holds about 40,000 frames.
const DefaultCacheBytes = 12 << 20

// maxBatch is how many addresses are looked up in one pass over a file's tables.
const maxBatch = 16 << 10

// patience is how long one filesystem may keep naming waiting in an interval.
const patience = 3 * time.Second

// Options configures a Symbolizer.
type Options struct {
	// DebugDirectories are searched for separate debug files, both in the
	// collector's file system and in the target's. Without any, /usr/lib/debug is.
	DebugDirectories []string
	// CacheBytes bounds what is kept between calls. Kernel frames count
	// towards it but are never dropped. 0 is DefaultCacheBytes.
	CacheBytes int64
	// Download, unless it is nil, asks without waiting for a debug file to be put in one of the directories. It
	// returns when that was done, or else zero.
	Download func(buildID string) time.Time
}

// Object is a file that a process has mapped.
type Object struct {
	File *elffile.File
	// Path is where the process found the file, within Root.
	Path string
	// Root may be nil. It is used only during the call.
	Root *rootfs.Root
}

// Stats is what a Symbolizer reports about itself.
type Stats struct {
	CacheBytes int64
	// Refused counts the files that could not be used in full, by reason.
	Refused map[string]int64
}

// Symbolizer names addresses. It is not safe for concurrent use.
type Symbolizer struct {
	directories []string
	budget      int64
	objects     map[*elffile.File]*object
	used        int64 // By all of objects.
	clock       uint64
	kernel      kernelNames
	refused     map[string]int64
	waiter      *slowio.Waiter
	download    func(buildID string) time.Time
}

// New returns a Symbolizer that has read nothing yet. The caller must Close it.
func New(o Options) *Symbolizer {
	s := &Symbolizer{
		directories: slices.Clone(o.DebugDirectories),
		budget:      cmp.Or(o.CacheBytes, DefaultCacheBytes),
		objects:     map[*elffile.File]*object{},
		refused:     map[string]int64{},
		waiter:      slowio.Blocking(patience),
		download:    o.Download,
	}
	if len(s.directories) == 0 {
		s.directories = []string{systemDebugDirectory}
	}
	return s
}

// EndInterval gives the filesystems that were too slow another chance.
func (s *Symbolizer) EndInterval() { s.waiter.Renew() }

// Object returns a frame for each ELF address. An address that no symbol covers
// is named after the file, as in libfoo.so+0x2345. So is one whose file does not answer
// in time, until a later call can read it.
func (s *Symbolizer) Object(o Object, addresses []uint64) []*profile.Frame {
	state := s.objects[o.File]
	if state == nil {
		state = newObject(o, s.refused, s.waiter)
		s.objects[o.File] = state
	}
	s.clock++
	state.lastUse = s.clock
	s.used -= state.accounted
	if s.askForMissing(state).After(state.searchedAt) {
		state.dropFrames()
		state.dropSources()
	}

	var missing []uint64
	for _, address := range addresses {
		if state.frames[address] == nil {
			missing = append(missing, address)
		}
	}
	slices.Sort(missing)
	state.room, state.demangling = maxNamedBytes, 0
	s.waiter.Clear()
	for batch := range slices.Chunk(slices.Compact(missing), maxBatch) {
		state.name(debugSearch{o, s.directories, s.waiter}, batch)
	}
	frames := make([]*profile.Frame, len(addresses))
	for i, address := range addresses {
		frames[i] = state.frames[address]
	}
	state.dropProvisional()
	s.askForMissing(state)
	state.accounted = state.bytes()
	s.used += state.accounted
	s.evict()
	return frames
}

// askForMissing returns when the debug file that an object lacks has arrived, or else zero.
func (s *Symbolizer) askForMissing(o *object) (arrived time.Time) {
	if s.download == nil || o.missing == "" {
		return arrived
	}
	return s.download(o.missing)
}

// Kernel returns a frame for each kernel address. One without a known symbol is
// named [kernel].
func (s *Symbolizer) Kernel(addresses []uint64) []*profile.Frame {
	defer s.evict()
	frames, err := s.kernel.frames(addresses)
	if err != nil {
		s.refused["no_kernel_names"] = 1
	}
	return frames
}

// evict empties the caches of the files that were used longest ago.
func (s *Symbolizer) evict() {
	limit := s.budget - s.kernel.bytes()
	if s.used <= limit {
		return
	}
	byAge := func(a, b *object) int { return cmp.Compare(a.lastUse, b.lastUse) }
	for _, o := range slices.SortedFunc(maps.Values(s.objects), byAge) {
		// Frames go before the index that makes them cheap to find again.
		for _, drop := range [...]func(){o.dropFrames, o.dropSources} {
			if s.used <= limit {
				return
			}
			drop()
			s.used += o.bytes() - o.accounted
			o.accounted = o.bytes()
		}
	}
}

// Forget drops all that is known of f. Call it before closing f.
func (s *Symbolizer) Forget(f *elffile.File) {
	if o := s.objects[f]; o != nil {
		o.dropSources()
		s.used -= o.accounted
		delete(s.objects, f)
	}
}

// Stats returns the current figures.
func (s *Symbolizer) Stats() Stats {
	return Stats{CacheBytes: s.used + s.kernel.bytes(), Refused: maps.Clone(s.refused)}
}

// Close closes the debug files that the Symbolizer opened.
func (s *Symbolizer) Close() {
	s.kernel.close()
	for f := range s.objects {
		s.Forget(f)
	}
}
