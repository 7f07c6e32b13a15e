package process

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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
	opening  reading
}

// Mapping is a range of executable memory.
type Mapping struct {
	Start, End, Offset uint64
	// Space is the process's Space when the range appeared.
	Space uint32
	// source is nil for memory that no file backs.
	source *source
	// beside has the mappings of files that adjoin code which may be a copy, until that has been checked.
	beside []Mapping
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
	// before is the last line that was not of code in anonymous memory, and run counts those since, without gaps.
	var before []byte
	run := 0
	for line, err := range mapsLines(r) {
		if err != nil {
			return ms, err
		}
		// Most lines are of data, and the third permission says so.
		space := slices.Index(line, ' ')
		isCode := space >= 0 && space+3 < len(line) && line[space+3] == 'x'
		if !isCode && run == 0 {
			before = append(before[:0], line...)
			continue
		} else if len(ms) >= maxMappings/2 {
			return ms, errTooLarge
		}
		m, err := parseMapsLine(line)
		if err != nil && isCode {
			return nil, err
		}
		mayBeCopy := isCode && m.mayBeCopy()
		if run > 0 && ms[len(ms)-1].End != m.Start {
			run = 0
		}
		switch {
		case !mayBeCopy:
			for i := len(ms) - run; i < len(ms) && m.source != nil; i++ {
				ms[i].beside = append(slices.Clip(ms[i].beside), m)
			}
			before, run = append(before[:0], line...), 0
		case run > 0:
			m.beside = ms[len(ms)-1].beside
		default:
			if file, _ := parseMapsLine(before); file.source != nil && file.End == m.Start {
				m.beside = []Mapping{file}
			}
		}
		if count := len(ms); isCode && m.Start < m.End {
			// A list that changes while it is read can go backwards.
			if ms.insert(m); !mayBeCopy || len(ms) != count+1 {
				run = 0
			} else {
				run++
			}
		}
	}
	return ms, nil
}

func parseMapsLine(line []byte) (Mapping, error) {
	var start, end, offset, inode uint64
	var major, minor uint32
	var permissions string
	if _, err := fmt.Sscanf(string(line), "%x-%x %s %x %x:%x %d", &start, &end, &permissions, &offset, &major, &minor, &inode); err != nil {
		return Mapping{}, fmt.Errorf("parse mapping %q: %w", line, err)
	}
	path := ""
	if fields := strings.SplitN(string(line), " ", 6); len(fields) == 6 {
		path = strings.TrimLeft(fields[5], " ")
	}
	return newMapping(start, end, offset, unix.Mkdev(major, minor), inode, path), nil
}
