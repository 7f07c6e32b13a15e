package symbolize

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/debuginfo"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
	"github.com/ebpfprof/ebpfprof/internal/kernel/cputime"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// What the cache is charged besides strings, with the overhead of its map.
const (
	frameBytes = 104
	lineBytes  = 56
)

// maxNamedBytes bounds the frames that one call makes for one file.
const maxNamedBytes = 128 << 20

// object is what is known of one file.
type object struct {
	file    *elffile.File
	mapping *profile.Mapping
	refused map[string]int64
	counted bool
	waiter  *slowio.Waiter
	// provisional has the addresses that the current call named without a file that was too slow.
	provisional []uint64
	// provisionalBytes is their part of frameBytes.
	provisionalBytes int64
	// panicked means that the file is not read again.
	panicked bool
	// dwarfTooLarge spares later batches the work of reaching the limit again.
	dwarfTooLarge bool
	// room is what the current call has left of maxNamedBytes.
	room int64
	// demangling is the CPU time that the current call has spent on that.
	demangling time.Duration

	sources    *sources // nil until they are needed.
	frames     map[uint64]*profile.Frame
	frameBytes int64

	// missing is the build id of a debug file that was not there at searchedAt, or "".
	missing    string
	searchedAt time.Time

	lastUse   uint64
	accounted int64
}

// sources is where a file's names come from. Any may be nil.
type sources struct {
	goTable *gopcln.Table
	dwarf   *debuginfo.Data
	// separate and supplement are files on disk, and embedded is in memory.
	separate, supplement, embedded *elffile.File
	// location is the path of the file that has the DWARF.
	location string
	// incomplete is set if the search for debug files timed out.
	incomplete bool
}

func newObject(o Object, refused map[string]int64, w *slowio.Waiter) *object {
	m := &profile.Mapping{Path: o.Path}
	m.Start, m.Limit, m.Offset = o.File.Text()
	m.GNUBuildID, m.GoBuildID, m.HTLHash = o.File.IDs()
	return &object{file: o.File.Via(w), mapping: m, refused: refused, waiter: w}
}

// refuse counts the first thing that is wrong with the file. err may be nil,
// and one of size has a reason of its own.
func (o *object) refuse(reason string, err error) {
	if err == nil || o.counted || o.waiter.Err() != nil {
		return
	}
	if errors.Is(err, elffile.ErrTooLarge) {
		reason = "too_large"
	}
	o.counted = true
	o.refused[reason]++
}

// demangle runs work unless the file's names have taken too long, and so stay mangled.
func (o *object) demangle(work func()) {
	if o.demangling > maxDemangling {
		o.refuse("", elffile.ErrTooLarge)
		return
	}
	o.demangling += cputime.Of(work)
}

// finding is what the sources say about one address. Names are still mangled.
type finding struct {
	kind   profile.FrameKind
	places []debuginfo.Place
}

// name adds frames for sorted addresses.
func (o *object) name(search debugSearch, addresses []uint64) {
	findings := make([]finding, len(addresses))
	if o.room < 0 {
		o.refuse("", elffile.ErrTooLarge)
	} else if !o.panicked {
		o.find(search, addresses, findings)
	}
	// A table that was read in part can give a wrong name.
	if o.waiter.Err() != nil {
		clear(findings)
	}
	before := o.frameBytes
	if o.frames == nil {
		o.frames = map[uint64]*profile.Frame{}
	}
	names := map[string]profile.Line{}
	files := map[string]bool{}
	for i, f := range findings {
		if len(f.places) == 0 {
			f.places = make([]debuginfo.Place, 1)
		}
		frame := &profile.Frame{
			Kind: cmp.Or(f.kind, profile.FrameNative), Mapping: o.mapping, Address: addresses[i],
			Lines: make([]profile.Line, len(f.places)),
		}
		for depth, place := range f.places {
			line, known := names[place.Function]
			switch {
			case known:
			case place.Function == "":
				line.Function = fmt.Sprintf("%s+%#x", path.Base(cmp.Or(o.mapping.Path, "[unknown]")), frame.Address)
			case f.kind == profile.FrameGo:
				line.Function = place.Function
				names[place.Function] = line
			default:
				line.Function = place.Function
				o.demangle(func() { line = readable(place.Function) })
				names[place.Function] = line
			}
			if !known {
				o.frameBytes += int64(len(line.Function) + len(line.SystemName))
			}
			// The Go table makes a copy of the path for each place.
			if !files[place.File] || f.kind == profile.FrameGo {
				files[place.File] = true
				o.frameBytes += int64(len(place.File))
			}
			line.File, line.Line = place.File, place.Line
			frame.Lines[depth] = line
		}
		o.frames[frame.Address] = frame
		o.frameBytes += frameBytes + lineBytes*int64(len(frame.Lines))
	}
	o.room -= o.frameBytes - before
	if o.waiter.Err() != nil || o.sources != nil && o.sources.incomplete {
		o.provisional = append(o.provisional, addresses...)
		o.provisionalBytes += o.frameBytes - before
	}
}

// dropProvisional forgets all that a timeout has affected, and counts the file if there was one.
func (o *object) dropProvisional() {
	if o.provisional == nil {
		return
	}
	o.refused["slow_file"]++
	for _, address := range o.provisional {
		delete(o.frames, address)
	}
	o.frameBytes -= o.provisionalBytes
	o.provisional, o.provisionalBytes = nil, 0
	o.dropSources()
}

func (o *object) find(search debugSearch, addresses []uint64, findings []finding) {
	defer func() {
		if r := recover(); r != nil {
			o.panicked, o.counted = o.waiter.Err() == nil, false
			o.refuse("parser_panic", fmt.Errorf("%v", r))
		}
	}()
	if o.sources == nil {
		o.openSources(search)
	}
	var native []uint64
	var nativeFindings []*finding
	room := o.room
	for i, address := range addresses {
		if room < 0 {
			o.refuse("", elffile.ErrTooLarge)
			break
		}
		if !o.findInGo(address, &findings[i]) {
			native, nativeFindings = append(native, address), append(nativeFindings, &findings[i])
		}
		for _, p := range findings[i].places {
			room -= 2*lineBytes + int64(len(p.Function)+len(p.File))
		}
	}
	if t := o.sources.goTable; t != nil && t.TooLarge() {
		o.refuse("", elffile.ErrTooLarge)
	}
	if len(native) > 0 {
		o.findNative(search, native, nativeFindings)
	}
}

func (o *object) findInGo(address uint64, f *finding) bool {
	t := o.sources.goTable
	if t == nil {
		return false
	}
	fn, ok := t.Find(address)
	if !ok {
		return false
	}
	if _, inCode := t.FrameSize(fn, address); !inCode {
		return false
	}
	f.kind = profile.FrameGo
	for _, p := range t.Places(fn, address) {
		f.places = append(f.places, debuginfo.Place(p))
	}
	return true
}

func (o *object) findNative(search debugSearch, addresses []uint64, findings []*finding) {
	symbols := o.symbolNames(addresses)
	o.nameStubs(addresses, symbols)
	results := make([]debuginfo.Result, len(addresses))
	if o.sources.dwarf != nil && !o.dwarfTooLarge {
		var err error
		results, err = o.sources.dwarf.Lookup(addresses, func(name string, use func(*elffile.File) bool) {
			if errors.Is(search.split(name, o.sources.location, use), slowio.ErrTimeout) {
				o.sources.incomplete = true
			}
		})
		if errors.Is(err, debuginfo.ErrNoSplitFile) && !o.sources.incomplete {
			o.refuse("no_split_dwarf", err)
		} else if !o.sources.incomplete {
			o.refuse("bad_dwarf", err)
		}
		o.dwarfTooLarge = errors.Is(err, elffile.ErrTooLarge) && o.waiter.Err() == nil
	}
	for i, f := range findings {
		f.places = results[i].Places
		if len(f.places) == 0 {
			f.places = make([]debuginfo.Place, 1)
		}
		// The symbol wins, so that a function has one name with and without DWARF.
		outermost := &f.places[len(f.places)-1]
		outermost.Function = cmp.Or(symbols[i], outermost.Function)
		if results[i].Rust || isRust(outermost.Function) {
			f.kind = profile.FrameRust
		}
	}
}

func (o *object) openSources(search debugSearch) {
	s := &sources{}
	o.sources, o.missing, o.searchedAt = s, "", time.Now()
	o.refuse("", o.file.CheckLimits())
	var err error
	if o.file.GoVersion() != "" {
		s.goTable, err = gopcln.Open(o.file, o.file)
		o.refuse("bad_go_table", err)
	}
	withDWARF, location, hasDWARF := o.file, search.object.Path, debuginfo.Present(o.file)
	if o.waiter.Err() != nil {
		return
	}
	if !hasDWARF {
		s.separate, location, err = search.separate()
		o.noteSearch(err)
		withDWARF = s.separate
	}
	if withDWARF == nil {
		if s.goTable == nil {
			o.missing = o.mapping.GNUBuildID
		}
		s.embedded, err = openMiniDebugInfo(o.file)
		o.refuse("bad_mini_debug_info", err)
		return
	}
	s.supplement, err = search.supplement(withDWARF, location)
	o.noteSearch(err)
	if _, id := altLink(withDWARF); s.supplement == nil {
		o.missing = id
	}
	s.location, s.dwarf = location, debuginfo.Open(withDWARF, s.supplement, firstCode(o.file), o.mapping.Limit)
}

// noteSearch takes the result of a search for a debug file. The names that other
// files give are right without it.
func (o *object) noteSearch(err error) {
	if errors.Is(err, slowio.ErrTimeout) {
		o.sources.incomplete = true
	} else {
		o.refuse("bad_debug_file", err)
	}
}

// firstCode returns the lowest address that code can have. Where the executable
// segment starts at 0 it also holds the headers, and only a section tells.
func firstCode(f *elffile.File) uint64 {
	start, _, _ := f.Text()
	if s, ok := f.Section(".dynsym"); ok && start == 0 {
		return s.Address + s.Size
	}
	return start
}

func (o *object) dropFrames() { o.frames, o.frameBytes = nil, 0 }

func (o *object) dropSources() {
	if o.sources == nil {
		return
	}
	for _, f := range [...]*elffile.File{o.sources.separate, o.sources.supplement} {
		if f != nil {
			_ = f.Close() // It was only read.
		}
	}
	o.sources = nil
}

func (o *object) bytes() int64 {
	size := o.frameBytes
	if s := o.sources; s != nil {
		if s.dwarf != nil {
			size += s.dwarf.Bytes()
		}
		if s.embedded != nil {
			size += int64(s.embedded.Size())
		}
	}
	return size
}
