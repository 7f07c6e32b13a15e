package symbolize

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sort"

	"github.com/klauspost/compress/s2"

	"github.com/ebpfprof/ebpfprof/internal/binary/cursor"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	maxKernelSymbols = 2 << 20
	// maxKernelFunction is how far a symbol reaches when nothing else ends it.
	maxKernelFunction = 64 << 10
	// kernelBlockBytes is how much of a table is compressed together.
	kernelBlockBytes = 8 << 10
)

var errHidden = errors.New("kernel addresses are hidden")

// kernelSymbol starts a run of addresses, which the next one ends.
type kernelSymbol struct {
	address uint64
	// name is "" where code ends. A tab and "[module]" may follow the function.
	name string
}

// kernelTable holds sorted symbols in compressed blocks, at about a quarter of
// the size of a slice of them.
type kernelTable struct {
	blocks []kernelBlock
	size   int64
	// first and last are the addresses that the table spans.
	first, last uint64
	open        []byte // The block being built.
}

type kernelBlock struct {
	address uint64
	data    []byte
}

func (t *kernelTable) add(s kernelSymbol) {
	if len(t.blocks) == 0 {
		t.first = s.address
	}
	if len(t.open) == 0 {
		t.blocks = append(t.blocks, kernelBlock{address: s.address})
		t.last = s.address
	}
	t.open = append(append(binary.AppendUvarint(t.open, s.address-t.last), s.name...), 0)
	t.last = s.address
	if len(t.open) >= kernelBlockBytes {
		t.seal()
	}
}

func (t *kernelTable) seal() {
	if len(t.open) > 0 {
		data := bytes.Clone(s2.EncodeBetter(nil, t.open))
		t.blocks[len(t.blocks)-1].data = data
		t.size += int64(cap(data))
		t.open = t.open[:0]
	}
}

// lookup returns "" for an address that is not in code. scratch is reused.
func (t *kernelTable) lookup(address uint64, scratch []byte) string {
	n := sort.Search(len(t.blocks), func(i int) bool { return t.blocks[i].address > address })
	if n == 0 || address >= t.last {
		return ""
	}
	block, err := s2.Decode(scratch, t.blocks[n-1].data)
	if err != nil {
		return ""
	}
	var name []byte
	c := cursor.Over(block)
	for at := t.blocks[n-1].address; c.Before(c.Size()); name = c.CString() {
		at += c.ULEB()
		if at > address {
			break
		}
	}
	return string(name)
}

// parseKallsyms returns a table of the kernel proper, and one of modules and BPF
// programs. ends has the ends of such of the latter as are known, by start.
func parseKallsyms(r io.Reader, ends map[uint64]uint64) (core, loaded *kernelTable, err error) {
	core, loaded = &kernelTable{}, &kernelTable{}
	var (
		others  []kernelSymbol
		pending kernelSymbol
		count   int
	)
	err = eachLine(r, false, func(line []byte) error {
		address, line, ok := cutHex(line)
		if !ok || len(line) < 3 || len(line) > maxJITName || bytes.IndexByte(line, 0) >= 0 {
			return nil
		}
		s := kernelSymbol{address: address}
		if name := line[2:]; bytes.IndexByte([]byte("tTwW"), line[0]) >= 0 && string(name) != "_etext" && string(name) != "_einittext" {
			s.name = string(name)
		}
		switch count++; {
		case count > maxKernelSymbols:
			return elffile.ErrTooLarge
		case address == 0 && s.name != "":
			return errHidden
		case bytes.IndexByte(line, '\t') >= 0:
			others = append(others, s)
		case address == pending.address:
			pending = preferred(pending, s)
		case address > pending.address: // The kernel proper is listed in order.
			if pending.name != "" || core.last != 0 && s.name != "" {
				core.add(pending)
			}
			if pending.name != "" && s.name == "" {
				core.add(s)
			}
			pending = s
		}
		return nil
	})
	if pending.name != "" {
		core.add(pending)
	}
	core.seal()
	loaded.addUnsorted(others, ends)
	return core, loaded, err
}

func preferred(a, b kernelSymbol) kernelSymbol {
	if a.name == "" || b.name != "" && compareAliases(b.name, a.name) < 0 {
		return b
	}
	return a
}

func (t *kernelTable) addUnsorted(symbols []kernelSymbol, ends map[uint64]uint64) {
	slices.SortFunc(symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.address, b.address) })
	for i := 0; i < len(symbols); {
		s := symbols[i]
		for i++; i < len(symbols) && symbols[i].address == s.address; i++ {
			s = preferred(s, symbols[i])
		}
		t.add(s)
		end := cmp.Or(ends[s.address], s.address+maxKernelFunction)
		if s.name != "" && end > s.address && (i == len(symbols) || end < symbols[i].address) {
			t.add(kernelSymbol{address: end})
		}
	}
	t.seal()
}
