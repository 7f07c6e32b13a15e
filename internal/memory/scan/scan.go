// Package scan says what is in the heap of a process, which of it is lost, and what holds the rest. It
// only reads, and keeps no copy of the heap. docs/inspect.md explains the method and its limits.
//
//  1. table.go: a first pass lists the blocks, which package walk finds in the allocator's records.
//  2. graph.go: a second notes which block points to which, and what the roots point to. types.go names the blocks.
//  3. holders.go follows the pointers from the roots. What it does not reach is a suspect.
//  4. confirm.go: unless the process has stood still, further passes look for pointers to the suspects.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ebpfprof/ebpfprof/internal/binary/fields"
	"github.com/ebpfprof/ebpfprof/internal/memory/region"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

// Span is a range of addresses.
type Span = region.Span

// Options configures a scan.
type Options struct {
	// MaxBytes bounds the memory that it takes. It never takes what room.Spare does not allow.
	MaxBytes int64
	// Known is live blocks whose fate is wanted. They may be of any allocator.
	Known []Span
	// Watched is addresses that may be those of Python's containers.
	Watched          []uint64
	DebugDirectories []string
	// Repeated saves the work that is of little use when a process is scanned again and again.
	Repeated bool
	// Progress, unless it is nil, is told now and then what the scan is doing, and how far that has come.
	Progress func(step string, share float64)
}

// scan is the state of one.
type scan struct {
	Options
	room    *room.Room
	memory  *image.Memory
	modules *image.Modules
	walker  *walk.Walker
	types   *types
	// python is nil unless the process runs that.
	python *objects
	result Result

	// These are of the current pass.
	threads []image.Thread
	// unused is the parts of stacks that lie beyond their threads' frames. It is sorted.
	unused []Span

	table   *table
	graph   *graph
	roots   *roots
	regions []regionPiece
}

type regionPiece struct {
	Span
	kind region.Kind
}

// Run scans a process. It fails if that ends, or ctx does. A heap that is torn or too large gives a Result with Notes.
func Run(ctx context.Context, of image.Image, o Options) (*Result, error) {
	s := &scan{Options: o, room: room.New(ctx, min(o.MaxBytes, room.Spare())), result: Result{PID: of.PID()}}
	s.room.Spare = room.Spare
	s.memory = &image.Memory{Image: of, Room: s.room}
	defer s.room.Release()
	err := s.room.Run(func() {
		s.memory.Refresh()
		s.modules = image.OpenModules(s.memory, o.DebugDirectories)
	})
	if err != nil {
		return nil, err
	}
	defer s.modules.Close()

	limit := s.room.Left()
	if err = s.room.Run(func() { s.inFull(ctx) }); errors.Is(err, room.ErrFull) {
		s.room.Release()
		why := fmt.Sprintf("it needs more than the %s that limits.scan_bytes (--scan-bytes) allows", humanize.IBytes(uint64(limit)))
		if limit < o.MaxBytes || s.room.Peak() < limit/2 && errors.Unwrap(err) != nil {
			why = "it needs more memory than the host or the cgroup can spare, whatever limits.scan_bytes allows"
		}
		s.result = Result{PID: of.PID(), Notes: []string{"The heap has only totals by size and type, because following its pointers is too much: " + why + "."}}
		if err = s.room.Run(s.totalsOnly); errors.Is(err, room.ErrFull) {
			err = fmt.Errorf("cannot list the heap's blocks: %s", why)
		}
	}
	if err != nil {
		return nil, err
	}
	s.addNotes()
	return &s.result, nil
}

func (s *scan) inFull(ctx context.Context) {
	began, progress := time.Now(), s.memory.Progress()
	s.begin(s.Known)
	early := s.readEarly()
	s.table = newTable(s.room)
	var jemalloc []Span
	s.pass("Listing blocks", func(p walk.Piece) {
		if p.Kind <= walk.Doubtful {
			s.table.add(p)
			s.noteList(p.Span)
		}
		jemalloc = withJemalloc(jemalloc, p)
	}, nil)
	s.table.finish()
	s.readRegions(jemalloc)

	s.graph, s.roots = newGraph(s), newRoots(s)
	s.memory.Loaded = s.table.warm
	s.graph.read()
	s.roots.addEarly(early)
	s.memory.Loaded = nil
	s.findNames()
	s.result.WasStill = !s.isRunning() && s.memory.Progress() == progress
	// Python's objects have names of their own, and its DWARF takes longer than all the rest.
	named := map[*image.Module]*fields.Types{}
	for _, m := range s.modules.All {
		if m.IsProgram && s.python == nil {
			s.readFields(ctx, m, named)
		}
	}
	tree := newTree(s, named)
	rescued := s.confirm(tree.followRoots(), time.Since(began))
	if hasMore := s.python == nil && s.readFieldsOfLibraries(ctx, tree); rescued || hasMore {
		tree.release()
		tree = newTree(s, named)
		tree.followRoots()
	}
	tree.followRest()
	tree.report(&s.result)
}

func (s *scan) readThreads() {
	var err error
	if s.threads, err = s.memory.Threads(); err != nil {
		s.room.Stop(err)
	}
}

func (s *scan) isRunning() bool {
	s.readThreads()
	return slices.ContainsFunc(s.threads, func(t image.Thread) bool { return t.IsRunning })
}

// withJemalloc adds a piece to sorted spans, if it is jemalloc's.
func withJemalloc(spans []Span, p walk.Piece) []Span {
	if n := len(spans); p.Allocator == walk.Jemalloc && n > 0 && spans[n-1].End == p.Start {
		spans[n-1].End = p.End
	} else if p.Allocator == walk.Jemalloc {
		spans = append(spans, p.Span)
	}
	return spans
}

func spanAt[T any](list []T, address uint64, spanOf func(T) Span) (int, bool) {
	i := sort.Search(len(list), func(i int) bool { return spanOf(list[i]).End > address })
	return i, i < len(list) && spanOf(list[i]).Start <= address
}

// readRegions is given jemalloc's memory, since neither a stripped file nor a core file tells where that is.
func (s *scan) readRegions(jemalloc []Span) {
	request := region.Request{Program: s.modules.Program}
	request.Visit = func(kind region.Kind, piece Span) {
		if kind == region.Managed || kind == region.Stacks {
			s.regions = append(s.regions, regionPiece{piece, kind})
		}
	}
	if len(jemalloc) > 0 {
		request.Program.Traits |= region.Unreserving
	}
	request.AreUnreserved = func(thread int, addresses []uint64) map[uint64]bool {
		answers := s.memory.AreUnreserved(thread, addresses)
		if len(answers) > 0 || len(jemalloc) == 0 {
			return answers
		}
		answers = map[uint64]bool{}
		for _, start := range addresses {
			i, _ := spanAt(jemalloc, start, func(s Span) Span { return s })
			a := s.memory.AreaAt(start)
			answers[start] = a != nil && i < len(jemalloc) && jemalloc[i].Start < a.End
		}
		return answers
	}
	layout, err := region.ReadFrom(s.memory.Image, request)
	if err != nil {
		s.room.Stop(image.ErrGone)
	}
	s.result.Regions = layout.Resident
}

// totalsOnly counts the blocks in one pass, and keeps nothing for each.
func (s *scan) totalsOnly() {
	s.memory.Loaded = nil
	s.begin(nil)
	var jemalloc []Span
	byType := map[string]*Group{}
	s.pass("Counting blocks", func(p walk.Piece) {
		s.count(p)
		jemalloc = withJemalloc(jemalloc, p)
		if p.Kind > walk.Doubtful {
			return
		}
		name := s.types.nameOf(class{size: p.End - p.Start, object: cmp.Or(s.objectIn(p.Span), s.types.objectOf(s.memory.Ahead(p.Start)))}, noRole)
		if byType[name] == nil {
			byType[name] = &Group{State: Unknown, Type: name}
		}
		byType[name].Blocks++
		byType[name].Bytes += int64(p.End - p.Start)
	}, nil)
	for _, g := range byType {
		s.result.Groups = append(s.result.Groups, *g)
	}
	slices.SortFunc(s.result.Groups, compareGroups)
	s.readRegions(jemalloc)
}
