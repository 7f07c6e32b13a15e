package hotspot

import (
	"bytes"
	"encoding/binary"

	"github.com/ebpfprof/ebpfprof/internal/binary/peek"
)

// The instructions of amd64 with which the compilers make and leave a frame.
const pushFP, popFP, ret = 0x55, 0x5d, 0xc3

// Frame says how far above the stack pointer a frame has its return address, and whether the caller's frame pointer is beneath that.
type Frame struct {
	Return uint64
	HasFP  bool
	// IsPartial is set while it is being made or left.
	IsPartial bool
}

// WholeFrame is for a blob that is in a call.
func (b *Blob) WholeFrame() Frame { return Frame{Return: b.FrameBytes - 8, HasFP: true} }

// FrameAt is for a compiled method that is about to run the instruction at pc.
func (b *Blob) FrameAt(r *peek.Reader, pc uint64) Frame {
	const back, ahead, maxEpilogue = 48, 24, 16
	code := r.Fields(pc-back, back+ahead)
	if code == nil || b.FrameBytes < 16 {
		return Frame{IsPartial: true}
	}
	before, whole := []byte(code[back-min(back, pc-b.Code.Start):back]), b.WholeFrame()
	if pc < b.FrameComplete {
		// One form pushes the frame pointer and makes room. The other makes room and then stores it.
		switch {
		case bytes.Contains(before, movesSP(0xec, b.FrameBytes-16, false)):
			return Frame{whole.Return, true, true}
		case bytes.Contains(before, movesSP(0xec, b.FrameBytes-8, true)), bytes.Contains(before, movesSP(0xec, b.FrameBytes-8, false)):
			return Frame{whole.Return, false, true}
		case bytes.HasSuffix(before, []byte{pushFP}), bytes.HasSuffix(before, []byte{pushFP, 0x48, 0x8b, 0xec}):
			return Frame{8, true, true}
		}
		return Frame{IsPartial: true}
	}
	// Between the pop and the return there is only the check for a safepoint.
	leaves := append(movesSP(0xc4, b.FrameBytes-16, false), popFP)
	if i := bytes.LastIndex(code[:back+1], leaves); i >= 0 {
		end := i + len(leaves)
		if last := bytes.IndexByte(code[end:], ret); end > back {
			return Frame{8, true, true}
		} else if last >= back-end && last <= maxEpilogue {
			return Frame{IsPartial: true}
		}
	}
	return whole
}

// movesSP returns the instruction that adds to the stack pointer, or takes from it.
func movesSP(operation byte, by uint64, isLong bool) []byte {
	if by < 0x80 && !isLong {
		return []byte{0x48, 0x83, operation, byte(by)}
	}
	return binary.LittleEndian.AppendUint32([]byte{0x48, 0x81, operation}, uint32(by))
}

// FollowsCall reports whether a call instruction ends at pc.
func FollowsCall(r *peek.Reader, pc uint64) bool {
	code := r.Fields(pc-5, 5)
	return code != nil && (code[0] == 0xe8 || code[3] == 0xff && code[4]&0xf8 == 0xd0)
}
