package process

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

const (
	deletedSuffix = " (deleted)"
	// maxMappings bounds the list of one process. Unmapping is not reported, so
	// a longer one is mostly stale, and is read afresh.
	maxMappings = 1 << 16
	// rereadEvery limits how often an unknown address causes a read of /proc.
	rereadEvery = time.Second
)

// source is a file as the kernel names it in a mapping. Mappings share one.
type source struct {
	device, inode uint64
	path          string
	object        *Object
	// failedIn is the interval in which the file could not be opened, plus one.
	failedIn uint64
}

// Mapping is a range of executable memory.
type Mapping struct {
	Start, End, Offset uint64
	// Space is the process's Space when the range appeared.
	Space uint32
	// source is nil for memory that no file backs.
	source *source
}

func newMapping(start, end, offset, device, inode uint64, path string) Mapping {
	m := Mapping{Start: start, End: end, Offset: offset}
	path = strings.TrimSuffix(path, deletedSuffix)
	if inode != 0 || path == vdsoPath {
		m.source = &source{device: device, inode: inode, path: path}
	}
	return m
}

// HasFile reports whether a file backs the range.
func (m *Mapping) HasFile() bool { return m.source != nil }

// sameCode reports whether both put the same bytes at the addresses they share.
func (m *Mapping) sameCode(other *Mapping) bool {
	if m.source == nil || other.source == nil {
		return m.source == other.source
	}
	return m.source.device == other.source.device && m.source.inode == other.source.inode &&
		m.Start-m.Offset == other.Start-other.Offset
}

// mappings is sorted by address, without overlaps.
type mappings []Mapping

// search returns the index of the first mapping that ends after address.
func (ms mappings) search(address uint64) int {
	i, _ := slices.BinarySearchFunc(ms, address, func(m Mapping, a uint64) int {
		return cmp.Or(cmp.Compare(m.End, a), -1)
	})
	return i
}

func (ms mappings) find(address uint64) *Mapping {
	if i := ms.search(address); i < len(ms) && ms[i].Start <= address {
		return &ms[i]
	}
	return nil
}

// overlap returns the part of the list that shares addresses with m.
func (ms mappings) overlap(m *Mapping) (from, to int) {
	from = ms.search(m.Start)
	for to = from; to < len(ms) && ms[to].Start < m.End; {
		to++
	}
	return from, to
}

// displaces reports whether m takes the place of another file's code.
func (ms mappings) displaces(m *Mapping) bool {
	from, to := ms.overlap(m)
	return slices.ContainsFunc(ms[from:to], func(old Mapping) bool { return old.source != nil && !old.sameCode(m) })
}

// insert adds m, and trims what it covers.
func (ms *mappings) insert(m Mapping) {
	from, to := ms.overlap(&m)
	pieces := append(make([]Mapping, 0, 3), m)
	if from < to {
		first, last := (*ms)[from], (*ms)[to-1]
		if first.Start < m.Start {
			first.End = m.Start
			pieces = slices.Insert(pieces, 0, first)
		}
		if last.End > m.End {
			last.Offset += m.End - last.Start
			last.Start = m.End
			pieces = append(pieces, last)
		}
	}
	*ms = slices.Replace(*ms, from, to, pieces...)
}

// parseMaps returns the executable mappings of a /proc/PID/maps file. With
// errTooLarge, it returns the first of them.
func parseMaps(r io.Reader) (mappings, error) {
	var ms mappings
	for line, err := range mapsLines(r) {
		if err != nil {
			return ms, err
		}
		// Most lines are of data, and the third permission says so.
		if space := slices.Index(line, ' '); space < 0 || space+3 >= len(line) || line[space+3] != 'x' {
			continue
		}
		if len(ms) >= maxMappings/2 {
			return ms, errTooLarge
		}
		var start, end, offset, inode uint64
		var major, minor uint32
		var permissions string
		fields := strings.SplitN(string(line), " ", 6)
		if _, err := fmt.Sscanf(string(line), "%x-%x %s %x %x:%x %d", &start, &end, &permissions, &offset, &major, &minor, &inode); err != nil {
			return nil, fmt.Errorf("parse mapping %q: %w", line, err)
		}
		path := ""
		if len(fields) == 6 {
			path = strings.TrimLeft(fields[5], " ")
		}
		if start < end {
			ms.insert(newMapping(start, end, offset, unix.Mkdev(major, minor), inode, path))
		}
	}
	return ms, nil
}

// readMappings adds what /proc shows now. What it no longer shows is kept,
// because the events being handled are from earlier.
func (p *Process) readMappings() {
	p.reread = kernel.Now()
	f, err := os.Open(p.procPath("maps"))
	if err != nil {
		p.noteFailure(err)
		return
	}
	defer f.Close()
	current, err := parseMaps(f)
	if errors.Is(err, errTooLarge) {
		p.refuse("maps_too_large")
		err = nil
	}
	if err != nil || !p.IsCurrent() {
		return
	}
	for _, m := range current {
		p.addMapping(m)
	}
}

// addNewMapping adds a range that has just been mapped. A library that was
// overwritten and loaded again has its old inode and often its old address.
func (p *Process) addNewMapping(m Mapping) {
	from, to := p.mappings.overlap(&m)
	rewritten := slices.ContainsFunc(p.mappings[from:to], func(old Mapping) bool {
		return old.source != nil && old.source.object != nil && old.source.object.wasRewritten()
	})
	if rewritten {
		p.mappings.insert(Mapping{Start: m.Start, End: m.End})
		p.tracker.renewSpace(p)
	}
	p.addMapping(m)
}

func (p *Process) addMapping(m Mapping) {
	if old := p.mappings.find(m.Start); old != nil && old.sameCode(&m) && old.source != nil && old.source.path == m.source.path {
		if m.End <= old.End {
			return
		}
		m.source = old.source
	}
	if len(p.mappings) >= maxMappings {
		p.mappings, p.reread = nil, 0
		p.tracker.renewSpace(p)
	} else if p.space != 0 && p.mappings.displaces(&m) {
		p.tracker.renewSpace(p)
	}
	m.Space = p.space
	p.mappings.insert(m)
}

// Space names the process's current mappings. It changes when code is replaced,
// which makes the unwind rules cached under the old value stale. Later values
// are greater.
func (p *Process) Space() uint32 { return p.space }

// Mapping returns the mapping that holds an address, or nil. It is valid until
// the next call on the process or its tracker.
func (p *Process) Mapping(address uint64) *Mapping {
	m := p.mappings.find(address)
	// Nothing reports mremap, and reports can be lost.
	if m == nil && kernel.Now().Sub(p.reread) > rereadEvery {
		p.readMappings()
		m = p.mappings.find(address)
	}
	return m
}

// Object returns the file behind m, even if its path has since been replaced.
// It returns nil if there is none, or it cannot be opened.
func (p *Process) Object(m *Mapping) *Object {
	if m.source == nil {
		return nil
	}
	return p.tracker.files.object(p, m)
}

// Objects yields each ELF file that the process has mapped as code, with the
// lowest such mapping.
func (p *Process) Objects() iter.Seq2[*Object, Mapping] {
	return func(yield func(*Object, Mapping) bool) {
		p.tracker.observe(p)
		seen := map[*Object]bool{}
		for i := range p.mappings {
			o := p.Object(&p.mappings[i])
			if o == nil || o.ELF == nil || o.Path == vdsoPath || seen[o] {
				continue
			}
			seen[o] = true
			if !yield(o, p.mappings[i]) {
				return
			}
		}
	}
}
