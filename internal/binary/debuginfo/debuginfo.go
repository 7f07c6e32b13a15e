// Package debuginfo finds files, lines and inlined calls in DWARF 2 to 5.
//
// debug/dwarf needs whole sections in memory. This package keeps only an index
// of compilation units, and streams through those that a batch of addresses
// falls in. It reads each section forwards as far as it can, because going back
// is dear in a compressed one.
package debuginfo

import (
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/inflate"
)

// maxSteps bounds the attributes, ranges and line instructions that one call reads.
const maxSteps = 1 << 29

// stepBytes is how many bytes read from a section count as a step.
const stepBytes = 64

const window = 16 << 10

// Why DWARF was not read to the end.
var (
	ErrCorrupt  = errors.New("corrupt DWARF")
	ErrTooLarge = fmt.Errorf("DWARF is %w", elffile.ErrTooLarge)
)

type sectionID uint8

const (
	sectionInfo sectionID = iota
	sectionAbbrev
	sectionStr
	sectionLineStr
	sectionStrOffsets
	sectionAddr
	sectionRanges
	sectionRangeLists
	sectionLine
	sectionCount
)

func sectionNames() [sectionCount]string {
	return [...]string{
		sectionInfo: ".debug_info", sectionAbbrev: ".debug_abbrev", sectionStr: ".debug_str", sectionLineStr: ".debug_line_str",
		sectionStrOffsets: ".debug_str_offsets", sectionAddr: ".debug_addr", sectionRanges: ".debug_ranges",
		sectionRangeLists: ".debug_rnglists", sectionLine: ".debug_line",
	}
}

// Data is the DWARF of one file. It is not safe for concurrent use.
type Data struct {
	sections [sectionCount]*inflate.Section
	// supplement holds what dwz moved out to share between files. It may be nil.
	supplement *Data
	// Code outside textStart to textEnd was dropped by the linker.
	textStart, textEnd uint64

	indexed bool
	units   []uint64 // Offsets, in order.
	ranges  []unitRange
}

// Present reports whether f has DWARF.
func Present(f *elffile.File) bool {
	s := inflate.OpenSection(f, ".debug_info")
	return s.Size() > 0 || s.TooLarge()
}

// Open returns the DWARF in f, about code from textStart to textEnd. supplement
// may be nil. Nothing but headers is read before the first Lookup.
func Open(f, supplement *elffile.File, textStart, textEnd uint64) *Data {
	d := &Data{textStart: max(textStart, 2), textEnd: textEnd} // Linkers mark dropped code with 0 or 1.
	for id, name := range sectionNames() {
		d.sections[id] = inflate.OpenSection(f, name)
	}
	if supplement != nil {
		d.supplement = Open(supplement, nil, 0, 0)
	}
	return d
}

// Bytes returns how much memory d holds between calls.
func (d *Data) Bytes() int64 {
	size := int64(cap(d.units))*8 + int64(cap(d.ranges))*unitRangeBytes
	for _, s := range d.sections {
		size += s.Bytes()
	}
	if d.supplement != nil {
		size += d.supplement.Bytes()
	}
	return size
}

// Place is a position in the source. Any field may be unknown.
type Place struct {
	// Function is the linkage name if there is one.
	Function, File string
	Line           int
}

// Result is what is known of one address.
type Result struct {
	// Places has inlined callees first. It is empty if nothing is known.
	Places []Place
	Rust   bool
}

// Lookup returns a result for each of the ELF addresses, which must be sorted.
// With an error, the results hold what could be read in spite of it.
func (d *Data) Lookup(addresses []uint64, splitFiles SplitFiles) ([]Result, error) {
	for _, s := range d.sections {
		if s.TooLarge() {
			return make([]Result, len(addresses)), ErrTooLarge
		}
	}
	b := newBatch()
	r := b.reader(d)
	r.index()
	queries := make([]query, len(addresses))
	for _, group := range d.groupByUnit(addresses, queries) {
		if u := r.loadUnit(d.units[group.unit]); u != nil {
			if u.root.attributes[slotSplitName].form == 0 {
				r.findScopes(u, group.queries)
			} else if !r.findSplitScopes(u, group.queries, splitFiles) {
				// A skeleton may have inlined calls of its own.
				r.note(ErrNoSplitFile)
				r.findScopes(u, group.queries)
			}
			r.findLines(u, group.queries)
		}
	}
	b.followReferences()
	b.readTexts()

	results := make([]Result, len(queries))
	paths := map[*sourceFile]string{nil: ""}
	resultBytes := 0
	for i, q := range queries {
		if resultBytes > maxKeptBytes {
			return results, ErrTooLarge
		}
		at := q.position
		if at.file == nil && len(q.scopes) == 0 {
			continue
		}
		results[i].Rust = q.rust
		for depth := max(len(q.scopes), 1) - 1; depth >= 0; depth-- {
			if _, ok := paths[at.file]; !ok {
				paths[at.file] = at.file.path()
				resultBytes += at.file.size()
			}
			resultBytes += recordBytes
			place := Place{File: paths[at.file], Line: at.line}
			if len(q.scopes) > 0 {
				place.Function, at = q.scopes[depth].function.String(), q.scopes[depth].call
			}
			results[i].Places = append(results[i].Places, place)
		}
	}
	return results, b.err
}

// query is the progress on one address.
type query struct {
	address  uint64
	scopes   []*scope // Outermost first.
	position position
	rust     bool
}

type position struct {
	file *sourceFile
	line int
}

// sourceFile is a path in parts, each relative to the one before or absolute.
type sourceFile [3]*text

func (f *sourceFile) path() string {
	var joined string
	for _, part := range f {
		if s := part.String(); path.IsAbs(s) {
			joined = path.Clean(s)
		} else {
			joined = path.Join(joined, s)
		}
	}
	return strings.Clone(joined[:min(len(joined), maxPath)])
}

func (f *sourceFile) size() int { return len(f[0].String()) + len(f[1].String()) + len(f[2].String()) }

// batch is the state of one Lookup.
type batch struct {
	readers   map[*Data]*reader
	functions map[reference]*function
	// pending holds the functions whose names are in other units.
	pending []*function
	texts   map[textKey]*text
	// steps and kept count towards maxSteps and maxKeptBytes.
	steps, kept int
	err         error
}

func newBatch() *batch {
	return &batch{readers: map[*Data]*reader{}, functions: map[reference]*function{}, texts: map[textKey]*text{}}
}

// note keeps the first error, or the news that a limit was reached.
func (b *batch) note(err error) {
	if b.err == nil || errors.Is(err, elffile.ErrTooLarge) {
		b.err = err
	}
}

// spend charges some work, and reports whether the batch may go on.
func (b *batch) spend(steps int) bool {
	b.steps += steps
	if b.steps > maxSteps || b.kept > maxKeptBytes {
		b.note(ErrTooLarge)
		return false
	}
	return true
}

// reader holds the buffers for one file's sections.
type reader struct {
	*batch
	data    *Data
	cursors [sectionCount]*cursor.Cursor
	abbrevs abbrevTable
	// lacksPackage is set once no .dwp file was found.
	lacksPackage bool
}

func (b *batch) reader(d *Data) *reader {
	if b.readers[d] == nil {
		b.readers[d] = &reader{batch: b, data: d}
	}
	return b.readers[d]
}

// metered charges a batch for reading, since one attribute can be a long string,
// or send a cursor to another part of its section.
type metered struct {
	src   io.ReaderAt
	batch *batch
}

// ReadAt implements io.ReaderAt.
func (m metered) ReadAt(p []byte, offset int64) (int, error) {
	if !m.batch.spend(len(p) / stepBytes) {
		return 0, ErrTooLarge
	}
	n, err := m.src.ReadAt(p, offset)
	if errors.Is(err, elffile.ErrTooLarge) {
		m.batch.note(err)
	}
	return n, err
}

// at returns the section's one cursor, moved to offset.
func (r *reader) at(id sectionID, offset uint64) *cursor.Cursor {
	if r.cursors[id] == nil {
		s := r.data.sections[id]
		r.cursors[id] = cursor.New(metered{s.Open(), r.batch}, s.Size(), window)
	}
	r.cursors[id].Restart(offset)
	return r.cursors[id]
}
