package unwind

import (
	"debug/elf"
	"errors"
	"io"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
	"github.com/ebpfprof/ebpfprof/internal/binary/inflate"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// maxInflatedFrames bounds a compressed .debug_frame, which is held in memory.
const maxInflatedFrames = 16 << 20

// What the caches are charged, with the overhead of their maps.
const (
	objectBytes   = 2048
	addressBytes  = 40
	planBytes     = 192
	locationBytes = 48
)

// window is small because reads are served from the block cache.
const window = 128

// object is what is known of one file.
type object struct {
	file *elffile.File
	src  cachedFile
	arch *architecture
	// foreign marks a file for another machine, whose code cannot be read.
	foreign bool
	refused map[string]int64
	counted bool
	waiter  *slowio.Waiter
	// tablesOpen is cleared by a timeout, which a table may have taken for damage.
	tablesOpen bool

	goTable    *gopcln.Table
	ehFrame    *cfi.Table
	debugFrame *cfi.Table
	// debugFrameRead is set at the first address that ehFrame lacks.
	debugFrameRead bool
	tableBytes     int64

	returns, exact map[uint64]*plan
	plans          map[string]*plan
	planBytes      int64

	lastUse   uint64
	accounted int64
}

func (u *Unwinder) newObject(f *elffile.File) *object {
	view := f.Via(u.waiter)
	o := &object{file: view, src: cachedFile{u.blocks, f, view}, arch: u.arch, refused: u.refused, waiter: u.waiter}
	o.openTables()
	return o
}

func (o *object) openTables() {
	f := o.file
	o.tablesOpen, o.goTable, o.ehFrame, o.debugFrame, o.debugFrameRead, o.tableBytes = true, nil, nil, nil, false, 0
	if f.Is32Bit() || f.Machine() != o.arch.machine {
		o.foreign, o.debugFrameRead = true, true
		o.refuse("wrong_machine")
		return
	}
	if f.GoVersion() != "" {
		var err error
		if o.goTable, err = gopcln.Open(f, o.src); err != nil {
			o.refuse("bad_go_table")
		}
	}
	o.openEHFrame()
	if o.ehFrame != nil {
		o.tableBytes = o.ehFrame.Bytes()
	}
}

// refuse counts the first thing that is wrong with the file.
func (o *object) refuse(reason string) {
	if !o.counted && o.waiter.Err() == nil {
		o.counted = true
		o.refused[reason]++
	}
}

func (o *object) cursor(offset, size uint64) *cursor.Cursor {
	_, start, n := o.file.Range(offset, size).Outer()
	return cursor.New(io.NewSectionReader(o.src, start, n), uint64(n), window)
}

func (o *object) cursorAt(address uint64) *cursor.Cursor { return o.cursor(o.file.Extent(address)) }

// code fills p from an ELF address as far as the file goes, and returns that part.
func (o *object) code(p []byte, address uint64) []byte {
	offset, size := o.file.Extent(address)
	n, _ := o.src.ReadAt(p[:min(uint64(len(p)), size)], int64(offset))
	return p[:n]
}

// codeBefore is like code, for the bytes that end at address.
func (o *object) codeBefore(p []byte, address uint64) []byte {
	for s := range o.file.Segments(elf.PT_LOAD, elf.PF_X) {
		if into := address - s.Vaddr; into <= s.Filesz {
			p = p[:min(uint64(len(p)), into)]
			if len(o.code(p, address-uint64(len(p)))) == len(p) {
				return p
			}
		}
	}
	return nil
}

func (o *object) openEHFrame() {
	text, _, _ := o.file.Text()
	for s := range o.file.Segments(elf.PT_GNU_EH_FRAME, 0) {
		var err error
		if o.ehFrame, err = cfi.FromHeader(s.Vaddr, text, o.cursorAt); err == nil {
			return
		}
		o.refuse("bad_eh_frame")
		break
	}
	if s, ok := o.file.Section(".eh_frame"); ok {
		o.ehFrame = cfi.Index(o.cursor(s.Offset, s.Size), s.Address, text, false)
	}
}

func (o *object) openDebugFrame() {
	o.debugFrameRead = true
	s := inflate.OpenSection(o.file, ".debug_frame")
	if s.TooLarge() {
		o.refuse("too_large")
	}
	// A Go program's .debug_frame repeats its function table.
	if s.Size() == 0 || o.goTable != nil {
		return
	}
	frames := s.Cursor(blockSize)
	if s.Compressed() {
		if s.Size() > maxInflatedFrames {
			o.refuse("too_large")
			return
		}
		inflated := cursor.Over(frames.Bytes(s.Size()))
		frames = &inflated
		o.tableBytes += int64(inflated.Size())
	}
	text, _, _ := o.file.Text()
	o.debugFrame = cfi.Index(frames, 0, text, true)
	o.tableBytes += o.debugFrame.Bytes() + blockSize
}

// countLimits counts the file if one of its tables has run into a limit.
func (o *object) countLimits() {
	if o.ehFrame != nil && o.ehFrame.TooLarge() || o.debugFrame != nil && o.debugFrame.TooLarge() ||
		o.goTable != nil && o.goTable.TooLarge() {
		o.refuse("too_large")
	}
}

// search asks .eh_frame and then .debug_frame, until one covers the address.
func (o *object) search(ask func(*cfi.Table) error) error {
	defer o.countLimits()
	if o.ehFrame != nil {
		if err := ask(o.ehFrame); !errors.Is(err, cfi.ErrNotFound) {
			return err
		}
	}
	if !o.debugFrameRead {
		o.openDebugFrame()
	}
	if o.debugFrame == nil {
		return cfi.ErrNotFound
	}
	return ask(o.debugFrame)
}

func (o *object) lookup(address uint64, row *cfi.Row) error {
	return o.search(func(t *cfi.Table) error { return t.Lookup(address, row) })
}

func (o *object) bounds(address uint64) (start, end uint64, ok bool) {
	if o.goTable != nil {
		if fn, ok := o.goTable.Find(address); ok {
			return fn.Entry, fn.End, true
		}
	}
	if o.search(func(t *cfi.Table) (err error) {
		start, end, err = t.Bounds(address)
		return err
	}) != nil {
		return 0, 0, false
	}
	return start, end, true
}

// intern shares equal plans, of which even a large library has few.
func (o *object) intern(key []byte, p plan) *plan {
	if shared := o.plans[string(key)]; shared != nil {
		return shared
	}
	if o.plans == nil {
		o.plans = map[string]*plan{}
	}
	shared := new(p)
	o.plans[string(key)] = shared
	o.planBytes += planBytes + 2*int64(len(key)) + locationBytes*int64(cap(p.saved))
	return shared
}

func (o *object) dropPlans() { o.returns, o.exact, o.plans, o.planBytes = nil, nil, nil, 0 }

func (o *object) bytes() int64 {
	return objectBytes + o.tableBytes + o.planBytes + addressBytes*int64(len(o.returns)+len(o.exact))
}
