package calls

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/attach/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// maxEntryStack is what a cookie can say.
const maxEntryStack = 255 * 8

var errGoCode = errors.New("it is Go code, which is never probed")

// sites gathers the probes of one file.
type sites struct {
	file *elffile.File
	code *uprobe.Code
	// goTable is nil unless the file has Go code.
	goTable                               *gopcln.Table
	returnProbes, exits, markers, entries []uprobe.Site
	// seen has the places that have a probe. One return serves every function that ends in it.
	seen map[place]bool
	// tailCalls has the functions of other files that end these, and whose cost each is.
	tailCalls  map[string]uint16
	lacksExits bool
}

type place struct {
	address  uint64
	point    bpf.UserCallsCallPoint
	function uint16
}

func newSites(file *elffile.File) *sites {
	s := &sites{file: file, code: uprobe.NewCode(file), seen: map[place]bool{}, tailCalls: map[string]uint16{}}
	if file.GoVersion() != "" {
		s.goTable, _ = gopcln.Open(file, file)
	}
	return s
}

// isGo errs on the side of yes. Go moves its stacks, and runs a prologue again after it has.
func (s *sites) isGo(address uint64) bool {
	if s.goTable == nil {
		return s.file.GoVersion() != ""
	}
	_, found := s.goTable.Find(address)
	return found
}

// bodies returns the code that runs for a symbol.
func (s *sites) bodies(symbol elffile.Symbol) ([]uint64, error) {
	if s.isGo(symbol.Address) {
		return nil, errGoCode
	}
	if !symbol.IFunc {
		return []uint64{symbol.Address}, nil
	}
	if bodies := s.code.Implementations(symbol.Address); bodies != nil {
		return bodies, nil
	}
	return nil, errors.New("it is chosen at run time, from outside its file")
}

func (s *sites) add(to *[]uprobe.Site, at uprobe.Point, point bpf.UserCallsCallPoint, number uint16, r result) error {
	kinds := uint64(point) | uint64(r)<<3
	if at.Stepped {
		kinds |= 1 << 7
	}
	site, err := uprobe.SiteAt(s.file, at, uint64(number)|at.StackBytes/8<<16|kinds<<24)
	where := place{at.Address, point, number}
	if point == bpf.UserCallsCallPointPOINT_RETURNING {
		where.function = 0
	}
	if err == nil && !s.seen[where] {
		s.seen[where], *to = true, append(*to, site)
	}
	return err
}

// addFunction probes a match. A return probe is used only where nothing can unwind
// through it. Elsewhere the return instructions are probed, which changes no stack.
func (s *sites) addFunction(m match, point bpf.UserCallsCallPoint, number uint16, mayHijack bool) error {
	bodies, err := s.bodies(m.symbol)
	for _, body := range bodies {
		switch {
		case point != bpf.UserCallsCallPointPOINT_ENTRY:
			err = errors.Join(err, s.add(&s.markers, s.code.Entry(body, 0, maxEntryStack), point, number, resultNothing))
		case m.hijackable && mayHijack:
			entry := s.code.Entry(body, 0, 0)
			err = errors.Join(err, s.add(&s.entries, entry, point, number, m.result),
				s.add(&s.returnProbes, entry.ForReturn(), bpf.UserCallsCallPointPOINT_RETURNED, number, resultNothing))
		default:
			err = errors.Join(err, s.add(&s.entries, s.code.Entry(body, 0, maxEntryStack), point, number, m.result))
			s.addExits(body, number)
		}
	}
	return err
}

// addEntries probes a match where that needs no decoding. addLateExits does the rest.
func (s *sites) addEntries(m match, number uint16) error {
	bodies, err := s.bodies(m.symbol)
	for _, body := range bodies {
		err = errors.Join(err, s.add(&s.entries, s.code.First(body), bpf.UserCallsCallPointPOINT_ENTRY, number, m.result))
	}
	s.lacksExits = true
	return err
}

func (s *sites) addLateExits(m match, number uint16) {
	bodies, _ := s.bodies(m.symbol)
	for _, body := range bodies {
		s.addExits(body, number)
	}
}

// addExits leaves a function without times if its code cannot be decoded.
func (s *sites) addExits(body uint64, number uint16) {
	exits, _ := s.code.Exits(body)
	for _, exit := range exits {
		if !exit.ResultInArgument {
			_ = s.add(&s.exits, exit.Point, bpf.UserCallsCallPointPOINT_RETURNING, number, resultNothing)
		}
	}
	for _, symbol := range s.code.TailCalls(body) {
		s.tailCalls[symbol] = number
	}
}

// lateExits begins a request that also asks for the exits of entriesFirst searches.
const lateExits = "late exits\n"

// request asks other files for the exits of the functions that end these.
func (s *sites) request() string {
	var text strings.Builder
	if s.lacksExits {
		text.WriteString(lateExits)
	}
	for _, symbol := range slices.Sorted(maps.Keys(s.tailCalls)) {
		fmt.Fprintf(&text, "%d %q\n", s.tailCalls[symbol], symbol)
	}
	return text.String()
}

// answer adds the exits that a request asks of a file to s, which may be nil. Those of an
// IFUNC are left out: they are string functions, which run far too often.
func answer(s *sites, file *elffile.File, request string) *sites {
	wanted := map[string]uint16{}
	for line := range strings.Lines(request) {
		var number uint16
		var symbol string
		if _, err := fmt.Sscanf(line, "%d %q", &number, &symbol); err == nil {
			wanted[symbol] = number
		}
	}
	symbols, _ := file.Functions(func(name []byte) bool {
		_, ok := wanted[string(name)]
		return ok
	})
	symbols = slices.DeleteFunc(symbols, func(s elffile.Symbol) bool { return !s.Dynamic || s.IFunc })
	if len(symbols) > 0 && s == nil {
		s = newSites(file)
	}
	for _, symbol := range symbols {
		if !s.isGo(symbol.Address) {
			s.addExits(symbol.Address, wanted[symbol.Name])
		}
	}
	return s
}
