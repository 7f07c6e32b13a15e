package symbolize

import (
	"cmp"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

const systemDebugDirectory = "/usr/lib/debug"

const (
	// maxChecksummed bounds a debug file that only its CRC can vouch for.
	maxChecksummed = 4 << 30
	// maxAltLink bounds .gnu_debugaltlink, which holds a path and a build id.
	maxAltLink = 8 << 10
)

var errWrongDebugFile = errors.New("debug file belongs to another build")

// debugSearch finds the files that hold an object's debug information.
type debugSearch struct {
	object      Object
	directories []string
	waiter      *slowio.Waiter
}

// candidate is a place to look. The target controls parts of the path, so one on
// the collector's side never leads out of a debug directory.
type candidate struct {
	path      string
	collector bool
}

// under returns the places for a path below the debug directories.
func (s debugSearch) under(relative string) []candidate {
	var list []candidate
	for _, collector := range [...]bool{false, true} {
		for _, directory := range s.directories {
			list = append(list, candidate{path.Join(directory, path.Join("/", relative)), collector})
		}
	}
	return list
}

func (s debugSearch) byBuildID(id string) []candidate {
	if len(id) < 4 {
		return nil
	}
	return s.under(".build-id/" + id[:2] + "/" + id[2:] + ".debug")
}

// separate returns the object's debug file and its path, or nil if there is
// none. The error is about a candidate that was there but of no use.
func (s debugSearch) separate() (*elffile.File, string, error) {
	id, _, _ := s.object.File.IDs()
	candidates := s.byBuildID(id)
	name, crc, linked := s.object.File.Via(s.waiter).DebugLink()
	linked = linked && !strings.Contains(name, "/")
	if linked {
		directory := path.Dir(s.object.Path)
		if name != path.Base(s.object.Path) {
			candidates = append(candidates, candidate{path: path.Join(directory, name)})
		}
		candidates = append(candidates, candidate{path: path.Join(directory, ".debug", name)})
		candidates = append(candidates, s.under(path.Join(directory, name))...)
	}
	return s.first(candidates, func(f *elffile.File) bool {
		if theirs, _, _ := f.IDs(); id != "" && theirs != "" {
			return id == theirs
		}
		if !linked || f.Size() > maxChecksummed {
			return false
		}
		sum := crc32.NewIEEE()
		_, err := io.Copy(sum, f.Range(0, f.Size()))
		return err == nil && sum.Sum32() == crc
	})
}

// altLink returns the path and build id of the file that dwz moved part of debug's DWARF to. Both are empty if there is none.
func altLink(debug *elffile.File) (name, id string) {
	link, _ := debug.Section(".gnu_debugaltlink")
	c := debug.Cursor(link.Offset, min(link.Size, maxAltLink), maxAltLink)
	name = c.Text(0)
	return name, hex.EncodeToString(c.Bytes(c.Size() - c.Pos()))
}

// split is a debuginfo.SplitFiles. location is the path of the file that has the skeletons.
func (s debugSearch) split(name, location string, use func(*elffile.File) bool) error {
	directory := path.Dir(s.object.Path)
	candidates := slices.Concat([]candidate{{path: name}, {path: path.Join(directory, name)}, {path: path.Join(directory, path.Base(name))}}, s.under(name))
	if name == "" {
		name = s.object.Path + ".dwp"
		candidates = slices.Concat([]candidate{{path: name}, {path: location + ".dwp"}}, s.under(name), s.under(path.Base(name)))
	}
	f, _, err := s.first(slices.Compact(candidates), use)
	if f != nil {
		_ = f.Close() // It was only read.
	}
	return err
}

// supplement returns the file of debug's altLink, or nil.
func (s debugSearch) supplement(debug *elffile.File, location string) (*elffile.File, error) {
	name, id := altLink(debug)
	if name == "" {
		return nil, nil
	}
	if !path.IsAbs(name) {
		name = path.Join(path.Dir(location), name)
	}
	candidates := append(s.byBuildID(id), candidate{path: name})
	if _, rest, ok := strings.Cut(name, "/.dwz/"); ok {
		candidates = append(candidates, s.under(".dwz/"+rest)...)
	}
	f, _, err := s.first(candidates, func(f *elffile.File) bool {
		theirs, _, _ := f.IDs()
		return id != "" && id == theirs
	})
	return f, err
}

// first returns the first candidate that matches. One that is too slow is passed
// over, and if none matches the error is its timeout.
func (s debugSearch) first(candidates []candidate, matches func(*elffile.File) bool) (*elffile.File, string, error) {
	if err := s.waiter.Err(); err != nil {
		return nil, "", err
	}
	var trouble, timeout error
	for _, c := range candidates {
		f, err := s.open(c)
		if err == nil {
			if matches(f) && s.waiter.Err() == nil {
				return f, c.path, nil
			}
			_ = f.Close() // It was only read.
			err = errWrongDebugFile
		}
		if s.waiter.Err() != nil {
			timeout = s.waiter.Err()
			s.waiter.Clear()
		} else if !errors.Is(err, fs.ErrNotExist) {
			trouble = err
		}
	}
	return nil, "", cmp.Or(timeout, trouble)
}

func (s debugSearch) open(c candidate) (*elffile.File, error) {
	var (
		f   *slowio.File
		err = fs.ErrNotExist
	)
	if c.collector {
		source := slowio.Source{Directory: "debug directories"}
		err = s.waiter.Do(source, func() (err error) {
			f, err = rootfs.OpenRegular(source, c.path)
			return err
		})
	} else if s.object.Root != nil {
		f, err = openWithin(s.object.Root.Open, s.object.Root, c.path, s.waiter)
		if errors.Is(err, fs.ErrNotExist) {
			f, err = openWithin(s.object.Root.OpenOutside, s.object.Root, c.path, s.waiter)
		}
	}
	if err != nil {
		return nil, err
	}
	return elffile.New(s.waiter.Reader(f))
}

// openWithin charges the opening of a target's file to w.
func openWithin(open func(string) (*slowio.File, error), root *rootfs.Root, name string, w *slowio.Waiter) (f *slowio.File, err error) {
	err = w.Do(root.Source(name), func() (err error) {
		f, err = open(name)
		return err
	})
	return f, err
}

// DebugFile returns an object's separate debug file, which the caller must close, or nil. directories is as in Options.
func DebugFile(o Object, directories []string) *elffile.File {
	if len(directories) == 0 {
		directories = []string{systemDebugDirectory}
	}
	f, _, _ := debugSearch{o, directories, slowio.Blocking(time.Minute)}.separate()
	return f
}
