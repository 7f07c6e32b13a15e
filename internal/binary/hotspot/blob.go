package hotspot

import (
	"sort"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// codeHeap is one part of the code cache. Its map has a byte for each segment, which says how far back the block begins.
type codeHeap struct {
	Span
	segmentMap, segmentBits uint64
}

func readCodeHeaps(r *peek.Reader, t *tables) (heaps []codeHeap) {
	const maxHeaps = 8
	list := r.Word(t.static("CodeCache::_heaps"))
	count, items := r.Half(list+t.offset("GrowableArrayBase::_len", "GenericGrowableArray::_len")), r.Word(list+t.offset("GrowableArray<int>::_data"))
	low, limit := t.offset("VirtualSpace::_low"), t.offset("VirtualSpace::_high_boundary")
	for i := uint64(0); i < count && r.Require(count <= maxHeaps); i++ {
		heap := r.Word(items + 8*i)
		memory := heap + t.offset("CodeHeap::_memory")
		heaps = append(heaps, codeHeap{
			Span{r.Word(memory + low), r.Word(memory + limit)},
			r.Word(heap + t.offset("CodeHeap::_segmap") + low), r.Half(heap+t.offset("CodeHeap::_log2_segment_size")) & 15,
		})
	}
	return heaps
}

// IsGenerated reports whether an address lies in the code cache.
func (vm *VM) IsGenerated(pc uint64) bool { return vm.heapOf(pc) != nil }

func (vm *VM) heapOf(pc uint64) *codeHeap {
	for i := range vm.heaps {
		if vm.heaps[i].Holds(pc) {
			return &vm.heaps[i]
		}
	}
	return nil
}

// BlobAt returns the address of the blob of code that pc lies in.
func (vm *VM) BlobAt(r *peek.Reader, pc uint64) uint64 {
	const window, maxWindows, free = 1024, 64, 0xff
	heap := vm.heapOf(pc)
	if !r.Require(heap != nil) {
		return 0
	}
	segment := (pc - heap.Start) >> heap.segmentBits
	for i := 0; r.Require(i < maxWindows); i++ {
		first := segment - min(segment, window)
		steps := r.Fields(heap.segmentMap+first, segment-first+1)
		for steps != nil && segment >= first {
			step := uint64(steps[segment-first])
			if step == 0 {
				return heap.Start + segment<<heap.segmentBits + vm.blob.blockBytes
			} else if !r.Require(step != free && step <= segment) {
				break
			}
			segment -= step
		}
	}
	return 0
}

// blobLayout has the offsets in a CodeBlob, and in the nmethod that a compiled method's is.
type blobLayout struct {
	blockBytes, isUsed                                      uint64
	bytes, name, size, frameWords, frameComplete, code      uint64
	method, number, deopt, deoptOfHandle, originalPC        uint64
	places, placesEnd, scopes, metadata, immutable, mutable uint64
}

func blobLayoutOf(t *tables, version uint64) blobLayout {
	l := blobLayout{
		blockBytes: t.offset("HeapBlock"), isUsed: t.offset("HeapBlock::Header::_used"),
		bytes: t.offset("nmethod"), name: t.offset("CodeBlob::_name"), size: t.offset("CodeBlob::_size"),
		frameWords: t.offset("CodeBlob::_frame_size"), frameComplete: t.offset("CodeBlob::_frame_complete_offset"),
		code:   t.offset("CodeBlob::_code_begin", "CodeBlob::_code_offset"),
		method: t.offset("CompiledMethod::_method", "nmethod::_method"), number: t.offset("nmethod::_compile_id"),
		deopt:         t.offset("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset"),
		deoptOfHandle: t.offset("CompiledMethod::_deopt_mh_handler_begin", "nmethod::_deopt_mh_handler_offset"),
		originalPC:    t.offset("nmethod::_orig_pc_offset"), places: t.offset("nmethod::_scopes_pcs_offset"),
		placesEnd: t.offset("nmethod::_dependencies_offset", "nmethod::_scopes_data_offset"),
		scopes:    t.offset("CompiledMethod::_scopes_data_begin", "nmethod::_scopes_data_offset"),
		metadata:  t.offset("nmethod::_metadata_offset", "CodeBlob::_relocation_size"),
	}
	if version >= 25 {
		l.immutable, l.mutable = t.offset("nmethod::_immutable_data"), t.offset("CodeBlob::_mutable_data")
	}
	return l
}

// Blob is a compiled method, or a stub.
type Blob struct {
	Mark BlobMark
	// Name is only for a stub.
	Name string
	Code Span
	// FrameBytes includes the return address. It is 0 for a stub that does not say. The frame is whole from FrameComplete on.
	FrameBytes, FrameComplete uint64

	// Method is 0 for a stub.
	Method uint64
	// A frame whose code has been given up returns to one of Deopt. Its true return address is then OriginalPC above its stack pointer.
	Deopt      [2]uint64
	OriginalPC uint64

	// places has an entry for each call and safepoint. Those refer to scopes, and those to metadata.
	places           Span
	scopes, metadata uint64
}

// BlobMark tells a blob from the others that have had its address.
type BlobMark struct {
	Address, name, size uint64
	// Number counts compilations. In a stub it means nothing.
	Number uint64
}

// BlobMark reads that of the blob at an address, which must be in use.
func (vm *VM) BlobMark(r *peek.Reader, address uint64) (BlobMark, peek.Fields) {
	l := &vm.blob
	block := r.Fields(address-l.blockBytes, l.blockBytes+l.bytes)
	if !r.Require(byte(block.Word(l.isUsed)) == 1) {
		return BlobMark{}, nil
	}
	f := block[l.blockBytes:]
	mark := BlobMark{Address: address, name: f.Word(l.name), size: f.Half(l.size)}
	if mark.size > l.bytes {
		mark.Number = f.Half(l.number)
	}
	return mark, f
}

// Blob reads the one at an address.
func (vm *VM) Blob(r *peek.Reader, address uint64) (*Blob, error) {
	const maxFrameBytes = 1 << 20
	l := &vm.blob
	mark, f := vm.BlobMark(r, address)
	// Java 25 has offsets where those before have addresses, and keeps some tables outside the blob.
	pointer, immutable, mutable := f.Word, address, address
	complete := int64(int32(f.Half(l.frameComplete)))
	if l.immutable != 0 {
		pointer, complete = func(at uint64) uint64 { return address + f.Half(at) }, int64(int16(complete))
		immutable, mutable = f.Word(l.immutable), f.Word(l.mutable)
	}
	b := &Blob{Mark: mark, Name: r.CString(mark.name), Code: Span{pointer(l.code), address + mark.size}}
	if bytes := 8 * f.Half(l.frameWords); bytes < maxFrameBytes {
		b.FrameBytes, b.FrameComplete = bytes, b.Code.Start+uint64(max(0, complete))
	}
	if b.Name == "nmethod" || b.Name == "native nmethod" {
		b.Method, b.Deopt, b.OriginalPC = f.Word(l.method), [2]uint64{pointer(l.deopt), pointer(l.deoptOfHandle)}, f.Half(l.originalPC)
		b.places, b.scopes, b.metadata = Span{immutable + f.Half(l.places), immutable + f.Half(l.placesEnd)}, f.Word(l.scopes), mutable+f.Half(l.metadata)
		if l.immutable != 0 {
			b.scopes = immutable + f.Half(l.scopes)
		}
		r.Require(b.Method != 0 && b.places.Start <= b.places.End)
	}
	if err := r.Done(); err != nil {
		return nil, err
	}
	return b, nil
}

// Scope is a method that runs at a place in compiled code.
type Scope struct {
	Method uint64
	// Index is that of its bytecode.
	Index int
}

// Scopes returns the methods at the first recorded place from pc on, innermost first. isExact says that the place
// is pc, as it is for the return address of nearly every call. It returns none if there is no such place.
func (vm *VM) Scopes(r *peek.Reader, b *Blob, pc uint64) (scopes []Scope, isExact bool) {
	const placeBytes, atOnce, maxInlined, maxScopeBytes = 16, 256, 128, 15
	offset, from, to := int32(pc-b.Code.Start), b.places.Start, b.places.End
	for to-from > atOnce*placeBytes {
		if middle := from + (to-from)/placeBytes/2*placeBytes; int32(r.Half(middle)) < offset {
			from = middle
		} else {
			to = middle + placeBytes
		}
	}
	places := r.Fields(from, to-from)
	at := placeBytes * uint64(sort.Search(len(places)/placeBytes, func(i int) bool { return int32(places.Half(uint64(i)*placeBytes)) >= offset }))
	for next := places.Half(at + 4); next != 0 && r.Require(len(scopes) < maxInlined); {
		s := vm.stream(r.Fields(b.scopes+next, maxScopeBytes))
		next = uint64(s.number())
		scopes = append(scopes, Scope{r.Word(b.metadata + 8*uint64(s.number()) - 8), int(s.number()) - 1})
	}
	r.Require(len(scopes) == 0 || scopes[len(scopes)-1].Method == b.Method)
	return scopes, len(scopes) > 0 && int32(places.Half(at)) == offset
}
