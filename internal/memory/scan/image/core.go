package image

import (
	"bytes"
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/process"
)

// Core is an ELF core file, as the kernel or gdb writes it. Pages of zeroes count as not resident.
type Core struct {
	notes
	file  io.ReaderAt
	size  uint64
	areas []process.Area
	// dumped has, for each area, the part that the file is meant to have.
	dumped   []dump
	resident int64
	root     *rootfs.Root
}

type dump struct {
	offset, size uint64
	// filled has a bit for each page that is not all zeroes.
	filled []uint64
}

// OpenCore reads a core file once through. The caller must Close the result, and then the file.
func OpenCore(ctx context.Context, file io.ReaderAt, size int64) (*Core, error) {
	f, err := elf.NewFile(io.NewSectionReader(withoutSections{file}, 0, size))
	switch {
	case err != nil:
		return nil, errors.New("it is no ELF core file. If it is compressed, unpack it first")
	case f.Type != elf.ET_CORE:
		return nil, errors.New("it is an ELF file, but not a core file")
	case f.Class != elf.ELFCLASS64 || f.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]:
		return nil, fmt.Errorf("it is of a process for %v, and only those for %s can be read here", f.Machine, runtime.GOARCH)
	}
	c := &Core{file: file, size: uint64(size)}
	if c.notes, err = readNotes(f); err != nil {
		return nil, err
	}
	c.addAreas(f.Progs)
	if err := c.findFilledPages(ctx); err != nil {
		return nil, err
	}
	c.root, _ = rootfs.Open("/")
	return c, nil
}

// withoutSections hides the section headers. gdb writes them last, so a core that is cut short has none.
type withoutSections struct{ io.ReaderAt }

func (w withoutSections) ReadAt(p []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(p, offset)
	for _, field := range [][2]int64{{40, 48}, {60, 64}} { // e_shoff; e_shnum and e_shstrndx
		if from, to := max(field[0]-offset, 0), min(field[1]-offset, int64(n)); from < to {
			clear(p[from:to])
		}
	}
	return n, err
}

// addAreas joins the segments with the mapped files. gdb writes no segment for a part of a file that is unchanged.
func (c *Core) addAreas(segments []*elf.Prog) {
	dumps := map[uint64]dump{}
	var areas []process.Area
	for _, s := range segments {
		if s.Type != elf.PT_LOAD {
			continue
		}
		a := process.Area{Start: s.Vaddr, End: s.Vaddr + s.Memsz, Readable: s.Flags&elf.PF_R != 0, Writable: s.Flags&elf.PF_W != 0, Executable: s.Flags&elf.PF_X != 0}
		if mapped, ok := c.files[a.Start]; ok {
			a.HasFile, a.OnDisk, a.Path, a.Offset = true, true, mapped.Path, mapped.Offset
		}
		areas, dumps[a.Start] = append(areas, a), dump{offset: min(s.Off, c.size), size: min(s.Filesz, s.Memsz)}
	}
	for start, mapped := range c.files {
		if _, ok := dumps[start]; !ok {
			areas = append(areas, mapped)
		}
	}
	slices.SortStableFunc(areas, func(a, b process.Area) int { return cmp.Compare(a.Start, b.Start) })
	var end uint64
	for _, a := range areas {
		if a.Start < end || a.Start >= a.End || a.End > maxAddress || (a.Start|a.End)%pageSize != 0 {
			continue
		}
		if a.Start <= c.randomBytes && c.randomBytes < a.End {
			a.Label = "[stack]"
		}
		if isSharedMemory(a.Path) {
			a.Shared, a.OnDisk = true, false
		}
		c.areas, c.dumped, end = append(c.areas, a), append(c.dumped, dumps[a.Start]), a.End
	}
}

func (c *Core) findFilledPages(ctx context.Context) error {
	buffer, zeroes := make([]byte, 64*pageSize), make([]byte, pageSize)
	// The segments of a true core do not overlap, so they cannot add up to more than the file.
	left := c.size
	for i := range c.dumped {
		d := &c.dumped[i]
		stored := min(d.size, c.size-d.offset, left)
		left -= stored
		for at := uint64(0); at < stored; at += uint64(len(buffer)) {
			n, err := c.file.ReadAt(buffer[:min(uint64(len(buffer)), stored-at)], int64(d.offset+at))
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return err
			}
			var filled uint64
			for page := range uint64(n) / pageSize {
				if !bytes.Equal(buffer[page*pageSize:][:pageSize], zeroes) {
					filled |= 1 << page
					if a := &c.areas[i]; !a.HasFile || a.Writable && !a.Shared {
						c.resident += int64(pageSize)
					}
				}
			}
			d.filled = append(d.filled, filled)
		}
	}
	return nil
}

// Close releases the image.
func (c *Core) Close() {
	if c.root != nil {
		_ = c.root.Close()
	}
}

// IsCutShort reports whether the file ends before its segments do.
func (c *Core) IsCutShort() bool {
	return slices.ContainsFunc(c.dumped, func(d dump) bool { return d.size > c.size-d.offset })
}

// Areas implements Image.
func (c *Core) Areas() ([]process.Area, error) { return c.areas, nil }

// locate returns the dump of the area that holds an address, and the offset in it. It is empty if there is none.
func (c *Core) locate(address uint64) (dump, uint64) {
	i := sort.Search(len(c.areas), func(i int) bool { return c.areas[i].End > address })
	if i == len(c.areas) || c.areas[i].Start > address {
		return dump{}, 0
	}
	return c.dumped[i], address - c.areas[i].Start
}

// Pages implements Image. The pages must lie in one area.
func (c *Core) Pages(pages []process.Page, address uint64) error {
	d, offset := c.locate(address)
	for i := range pages {
		switch page := offset/pageSize + uint64(i); {
		case page*pageSize >= d.size:
			pages[i] = 0
		case (page+1)*pageSize > c.size-d.offset || page/64 >= uint64(len(d.filled)):
			pages[i] = process.SwappedPage
		default:
			pages[i] = process.OwnPage * process.Page(d.filled[page/64]>>(page%64)&1)
		}
	}
	return nil
}

// Read implements Image.
func (c *Core) Read(p []byte, address uint64) error {
	d, offset := c.locate(address)
	if offset+uint64(len(p)) > d.size {
		return io.ErrUnexpectedEOF
	}
	_, err := c.file.ReadAt(p, int64(d.offset+offset))
	return err
}

// Resident implements Image.
func (c *Core) Resident() (anonymous, shared int64, ok bool) { return c.resident, 0, true }

// PID implements Image.
func (c *Core) PID() int { return c.pid }

// Threads implements Image.
func (c *Core) Threads() ([]Thread, error) { return c.threads, nil }

// Progress implements Image.
func (*Core) Progress() uint64 { return 0 }

// KernelRoots implements Image. A core does not have them.
func (*Core) KernelRoots() []uint64 { return nil }

// Root implements Image.
func (c *Core) Root() *rootfs.Root { return c.root }

// AreUnreserved implements Image. A core does not say.
func (*Core) AreUnreserved(int, []uint64) map[uint64]bool { return nil }

// OpenFile implements Image. It refuses a file whose first page is not the one in the core, which has the build id.
func (c *Core) OpenFile(a *process.Area) (*elffile.File, error) {
	if c.root == nil {
		return nil, os.ErrNotExist
	}
	opened, err := c.root.Open(a.Path)
	if err != nil {
		return nil, err
	}
	f, err := elffile.Load(opened)
	if err != nil {
		return nil, err
	}
	inCore, onDisk := make([]byte, min(pageSize, f.Size())), make([]byte, min(pageSize, f.Size()))
	if _, err := f.ReadAt(onDisk, 0); err == nil && !a.Writable && c.Read(inCore, a.Start) == nil && !bytes.Equal(inCore, onDisk) {
		_ = f.Close()
		return nil, errors.New("it is another build than the one in the core")
	}
	return f, nil
}
