package symbolize

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/rootfs"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const (
	// maxPerfMapBytes is how much of the end of a perf map is read.
	maxPerfMapBytes = 128 << 20
	// maxPerfMapLines is more than real lines can number in that many bytes.
	maxPerfMapLines = 8 << 20
	// maxLineBytes is the longest line of a perf map that is used.
	maxLineBytes = 64 << 10
	// maxJITName cuts names, which can hold a whole regular expression.
	maxJITName = 1 << 10
	// clockSlack allows for file times, which lag by up to a timer tick.
	clockSlack = 20 * time.Millisecond
)

// JIT is a process that may generate code.
type JIT struct {
	// Root may be nil.
	Root *rootfs.Root
	// PID is the id in the process's own PID namespace.
	PID int
	// UID is the process's user, as the collector sees it.
	UID     uint32
	Started time.Time
	// Executable is a name or a path. It decides the kind of the frames.
	Executable string
}

func (j JIT) kind() profile.FrameKind {
	switch path.Base(j.Executable) {
	case "java":
		return profile.FrameJVM
	case "node", "nodejs", "deno", "d8":
		return profile.FrameV8
	default:
		return profile.FrameNative
	}
}

// PerfMap returns a frame for each address, from the process's /tmp/perf-PID.map.
// Later entries win, and an address that none covers is named [anonymous].
// Nothing is cached, because a JIT reuses addresses.
func (s *Symbolizer) PerfMap(j JIT, addresses []uint64) []*profile.Frame {
	sorted := slices.Compact(slices.Sorted(slices.Values(addresses)))
	names := make([]string, len(sorted))
	if j.Root != nil && len(sorted) > 0 {
		s.waiter.Clear()
		reason := readPerfMap(j, s.waiter, sorted, names)
		if s.waiter.Err() != nil {
			reason = "slow_file"
		}
		if reason != "" {
			s.refused[reason]++
		}
	}
	byName := map[string]*profile.Frame{"": {Kind: j.kind(), Lines: []profile.Line{{Function: "[anonymous]"}}}}
	frames := make([]*profile.Frame, len(addresses))
	for i, address := range addresses {
		n, _ := slices.BinarySearch(sorted, address)
		name := names[n]
		if byName[name] == nil {
			line := profile.Line{Function: name}
			if j.kind() == profile.FrameV8 {
				line = v8Line(name)
			}
			byName[name] = &profile.Frame{Kind: j.kind(), Lines: []profile.Line{line}}
		}
		frames[i] = byName[name]
	}
	return frames
}

// readPerfMap returns the reason for refusing the map or its start, or "".
func readPerfMap(j JIT, w *slowio.Waiter, addresses []uint64, names []string) string {
	const unreadable = "bad_perf_map"
	f, err := openWithin(j.Root.Open, j.Root, fmt.Sprintf("/tmp/perf-%d.map", j.PID), w)
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	} else if err != nil {
		return unreadable
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return unreadable
	}
	if st, ok := info.Sys().(*syscall.Stat_t); !ok || st.Uid != 0 && st.Uid != j.UID {
		return "foreign_perf_map"
	}
	if info.ModTime().Add(clockSlack).Before(j.Started) {
		return "stale_perf_map"
	}
	from := max(info.Size()-maxPerfMapBytes, 0)
	switch err := parsePerfMap(io.NewSectionReader(w.Reader(f), from, info.Size()-from), from > 0, addresses, names); {
	case from > 0 || errors.Is(err, elffile.ErrTooLarge):
		return "perf_map_too_large"
	case err != nil:
		return unreadable
	}
	return ""
}

// parsePerfMap reads lines of a start, a size and a name. cut means that r
// starts in the middle of one.
func parsePerfMap(r io.Reader, cut bool, addresses []uint64, names []string) error {
	matches, lines := 0, 0
	err := eachLine(r, cut, func(line []byte) error {
		if lines++; lines > maxPerfMapLines {
			return elffile.ErrTooLarge
		}
		start, line, ok := cutHex(line)
		size, line, sized := cutHex(line)
		if !ok || !sized {
			return nil
		}
		var name string
		i, _ := slices.BinarySearch(addresses, start)
		for ; i < len(addresses) && addresses[i]-start < size; i++ {
			if name == "" {
				name = string(bytes.TrimSpace(line[:min(len(line), maxJITName)]))
			}
			names[i] = name
			if matches++; matches > maxSymbolMatches {
				return elffile.ErrTooLarge
			}
		}
		return nil
	})
	if err != nil {
		clear(names) // They may have been superseded.
	}
	return err
}

// eachLine leaves out lines that are too long, and a last one that is still
// being written.
func eachLine(r io.Reader, skipFirst bool, visit func(line []byte) error) error {
	lines := bufio.NewReaderSize(r, maxLineBytes)
	for skip := skipFirst; ; {
		line, err := lines.ReadSlice('\n')
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			skip = true
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case skip:
			skip = false
		default:
			if err := visit(line[:len(line)-1]); err != nil {
				return err
			}
		}
	}
}

func cutHex(line []byte) (value uint64, rest []byte, ok bool) {
	digits, rest, ok := bytes.Cut(line, []byte(" "))
	if !ok {
		return 0, nil, false
	}
	value, err := strconv.ParseUint(string(bytes.TrimPrefix(digits, []byte("0x"))), 16, 64)
	return value, rest, err == nil
}

// v8Line takes apart "JS:*name file:line:column". The mark after the colon is
// the compiler's tier, which would otherwise split one function into several.
func v8Line(entry string) profile.Line {
	tag, rest, _ := strings.Cut(entry, ":")
	name, place, ok := strings.Cut(strings.TrimLeft(rest, "~^+*'"), " ")
	if !ok || !slices.Contains([]string{"JS", "LazyCompile", "Function", "Script", "Eval"}, tag) {
		return profile.Line{Function: entry}
	}
	if name == "get" || name == "set" {
		if property, after, ok := strings.Cut(place, " "); ok {
			name, place = name+" "+property, after
		}
	}
	if name == "" {
		name = "(anonymous)"
	}
	line := profile.Line{Function: name, File: place}
	for range 2 {
		i := strings.LastIndexByte(line.File, ':')
		number, err := strconv.Atoi(line.File[i+1:])
		if i < 0 || err != nil || number < 0 {
			break
		}
		line.File, line.Line = line.File[:i], number
	}
	return line
}
