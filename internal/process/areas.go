package process

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// maxAreas is twice the kernel's default limit on the mappings of a process.
const maxAreas = 1 << 17

// Area is a line of /proc/PID/maps.
type Area struct {
	Start, End                             uint64
	Readable, Writable, Executable, Shared bool
	// HasFile is also set for shared anonymous memory. OnDisk is set if the file is on a block device.
	HasFile, OnDisk bool
	// Label is the kernel's or the program's name for an anonymous area, as "[heap]".
	Label string
	// Path and Offset are of the file, if it has one.
	Path          string
	Offset        uint64
	device, inode uint64
}

// IsAccessible is false for guard pages, and for addresses that are only reserved.
func (a *Area) IsAccessible() bool { return a.Readable || a.Writable || a.Executable }

// Page is an entry of /proc/PID/pagemap.
type Page uint64

// OwnPage is the entry of a resident page of private memory.
const OwnPage Page = 1<<63 | 1<<56

// SwappedPage is that of one which cannot be read without a fault.
const SwappedPage Page = 1 << 62

// IsPresent reports whether the page can be read without a fault.
func (p Page) IsPresent() bool { return p&(1<<63) != 0 }

// IsAnonymous reports whether it is private memory, resident or swapped out. A guard page
// that was made by madvise looks swapped out, but has a bit of its own.
func (p Page) IsAnonymous() bool { return p&(1<<63|1<<62) != 0 && p&(1<<61|1<<58) == 0 }

// MayBeZeroPage reports a page that others map too. That is a relative's since a fork, or
// the one page of zeroes that stands in for all that were only read, and takes no memory.
func (p Page) MayBeZeroPage() bool { return p.IsPresent() && p&(1<<56) == 0 }

// AddressSpace reads a process's mappings, page tables and memory. The kernel takes the process's
// lock for a few hundred pages or one page of text at a time, so none of this stalls it.
type AddressSpace struct {
	directory procDirectory
	memory    *Memory
	pagemap   *os.File
}

// WithAddressSpace calls read on a worker, and waits for it until slowio's deadline. read may
// outlast that, so it must write to nothing but its result.
func WithAddressSpace[T any](thread int, read func(*AddressSpace) (T, error)) (T, error) {
	return slowio.Call(procDirectory(thread).source(), func() (none T, _ error) {
		space, err := OpenAddressSpace(thread)
		if err != nil {
			return none, err
		}
		defer space.Close()
		return read(space)
	}, nil)
}

// OpenAddressSpace is for work that takes longer than slowio's deadline. Any call can hang, so
// the caller must be a goroutine that can be given up on. It must Close the result.
func OpenAddressSpace(thread int) (*AddressSpace, error) {
	directory := procDirectory(thread)
	pagemap, err := os.Open(directory.path("pagemap"))
	if err != nil {
		return nil, err
	}
	memory, err := openMemory(thread)
	if err != nil {
		_ = pagemap.Close()
		return nil, err
	}
	return &AddressSpace{directory, memory, pagemap}, nil
}

// Close releases the address space.
func (s *AddressSpace) Close() {
	s.memory.Close()
	_ = s.pagemap.Close()
}

// CopiesSharedPages reports whether reading gives the process its own copy of pages that it shares since a fork.
func (s *AddressSpace) CopiesSharedPages() bool { return s.memory.file == nil }

// OpenFile opens the file behind one of the Areas, even if it has been replaced. root may be nil.
func (s *AddressSpace) OpenFile(a *Area, root *rootfs.Root) (*slowio.File, error) {
	f, _, err := mappedFile{s.directory, root, a.Start, a.End, a.device, a.inode, a.Path}.open()
	return f, err
}

// Areas returns the mappings in the order of their addresses, and with an error those that were read.
func (s *AddressSpace) Areas() ([]Area, error) {
	f, err := os.Open(s.directory.path("maps"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return parseAreas(f)
}

func parseAreas(r io.Reader) (areas []Area, _ error) {
	for line, err := range mapsLines(r) {
		if err != nil || len(line) == 0 {
			return areas, err
		}
		if len(areas) == maxAreas {
			return areas, errTooLarge
		}
		a, ok := parseArea(line)
		if !ok {
			return areas, fmt.Errorf("parse mapping %q", line)
		}
		// Mappings that change between two reads can be listed twice.
		if len(areas) > 0 {
			a.Start = max(a.Start, areas[len(areas)-1].End)
		}
		if a.Start < a.End {
			areas = append(areas, a)
		}
	}
	return areas, nil
}

func parseArea(line []byte) (a Area, ok bool) {
	fields := bytes.SplitN(line, []byte(" "), 6)
	if len(fields) < 5 || len(fields[1]) != 4 {
		return a, false
	}
	from, to, _ := bytes.Cut(fields[0], []byte("-"))
	start, startErr := strconv.ParseUint(string(from), 16, 64)
	end, endErr := strconv.ParseUint(string(to), 16, 64)
	rights, device := fields[1], fields[3]
	a = Area{
		Start: start, End: end,
		Readable: rights[0] == 'r', Writable: rights[1] == 'w', Executable: rights[2] == 'x', Shared: rights[3] == 's',
		HasFile: string(device) != "00:00", OnDisk: !bytes.HasPrefix(device, []byte("00:")),
	}
	if len(fields) == 6 {
		a.Label = string(bytes.TrimLeft(fields[5], " "))
	}
	if a.HasFile {
		major, minor, _ := bytes.Cut(device, []byte(":"))
		number := func(text []byte, base int) uint64 {
			n, _ := strconv.ParseUint(string(text), base, 64)
			return n
		}
		a.Label, a.Path, a.Offset = "", strings.TrimSuffix(a.Label, deletedSuffix), number(fields[2], 16)
		a.device, a.inode = unix.Mkdev(uint32(number(major, 16)), uint32(number(minor, 16))), number(fields[4], 10)
	}
	return a, startErr == nil && endErr == nil
}

// Pages fills pages with the entries from an address on.
func (s *AddressSpace) Pages(pages []Page, address uint64) error {
	const entryBytes = 8
	raw := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(pages))), entryBytes*len(pages))
	_, err := s.pagemap.ReadAt(raw, int64(address/uint64(os.Getpagesize())*entryBytes))
	return err
}

// Read fills p from an address. A page that is not present would be faulted in, so ask Pages first.
func (s *AddressSpace) Read(p []byte, address uint64) error { return s.memory.read(p, address) }

// Resident returns the kernel's counts of the process's memory, in bytes. anonymous has what is
// swapped out too.
func (s *AddressSpace) Resident() (anonymous, shared int64, ok bool) {
	for key, values := range statusFields(s.directory.read("status").content) {
		kilobytes, _ := strconv.ParseInt(values[0], 10, 64)
		switch key {
		case "RssAnon", "VmSwap":
			anonymous, ok = anonymous+kilobytes<<10, true
		case "RssShmem":
			shared = kilobytes << 10
		}
	}
	return anonymous, shared, ok
}
