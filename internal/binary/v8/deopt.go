package v8

import (
	"encoding/binary"
	"slices"
)

// This file reads what optimised code keeps in order to be undone. It has an entry for each point at which that can happen.

// These are indexes in its data, from that of the inlined calls on. Each entry has three items.
const (
	firstExitIndex, eagerCountIndex, lazyCountIndex, firstEntryIndex = 1, 2, 3, 4
	entryItems, translationItem, pcItem                              = 3, 1, 2
)

func (r *Reader) entryItem(c Code, entry, item uint64) int {
	return Number(r.item(c.data, r.inliningIndex+firstEntryIndex+entryItems*entry+item))
}

// beforeUndoing is for TurboFan's code. When that is given up, its frames are made to return to exits at its end.
// It returns the offset that such a frame was at, and any other as it is.
func (r *Reader) beforeUndoing(c Code, offset int) int {
	const exitBytes = 4
	number := func(index uint64) int { return Number(r.item(c.data, r.inliningIndex+index)) }
	// The offset is that of the byte before a return address.
	exit := offset + 1 - number(firstExitIndex)
	if exit < 0 || exit%exitBytes != 0 || exit/exitBytes >= number(eagerCountIndex)+number(lazyCountIndex) {
		return offset
	}
	if pc := r.entryItem(c, uint64(exit/exitBytes), pcItem); pc > 0 {
		return pc - 1
	}
	return offset
}

// maglevPlaces is for the code of Node 24's middle tier, which has no table of positions. It says where each call is instead.
// Between two calls it returns the functions that both lie in, with the positions of the later one.
func (r *Reader) maglevPlaces(c Code, offset int, outermost ID) []Place {
	before, after := r.callsAround(c, offset+1)
	if after < 0 {
		return []Place{{outermost, -1}}
	}
	places := r.placesOfCall(c, after)
	if !r.Require(len(places) > 0 && places[0].Function == outermost) {
		return nil
	}
	if before != after {
		earlier, shared := r.placesOfCall(c, before), 1
		for shared < min(len(earlier), len(places)) && earlier[shared-1] == places[shared-1] && earlier[shared].Function == places[shared].Function {
			shared++
		}
		places = places[:shared]
	}
	slices.Reverse(places)
	return places
}

// placesOfCall returns those of an entry, which may be -1, outermost first.
func (r *Reader) placesOfCall(c Code, entry int) (places []Place) {
	if entry < 0 {
		return nil
	}
	literals := r.item(c.data, r.literalsIndex)
	for _, frame := range interpretedFrames(r.bytesOf(r.item(c.data, 0)), r.entryItem(c, uint64(entry), translationItem)) {
		p := Place{r.idOf(r.sharedIn(r.item(literals, uint64(frame.literal)))), -1}
		if bytecodes := r.bytecodesOf(p.Function); bytecodes != 0 {
			p.Position = r.positionIn(bytecodes, frame.offset)
		}
		if places = append(places, p); !r.Require(len(places) <= maxInlined) {
			return nil
		}
	}
	return places
}

// callsAround returns the entries of the calls that return next before and after an offset, or -1. For one that returns
// to it, both are that. The table of calls follows the instructions.
func (r *Reader) callsAround(c Code, offset int) (before, after int) {
	const sizeAt, headerBytes, maxCalls = 56, 16, 1 << 15
	table := c.start + uint64(uint32(r.field(r.field(c.holder, 8), sizeAt)))
	header := r.Fields(table, headerBytes)
	count, widths := header.Half(4), header.Half(8)
	if widths&1 == 0 || !r.Require(count <= maxCalls) {
		return -1, -1
	}
	pcBytes, entryBytes := widths>>4&7, widths>>7&7
	rowBytes := 2*pcBytes + entryBytes + 1 + widths>>1&7
	rows := r.Fields(table+headerBytes, count*rowBytes)
	before, after = -1, -1
	for at := uint64(0); at < uint64(len(rows)); at += rowBytes {
		field := func(from, bytes uint64) int { return int(rows.Word(at+from) & (1<<(8*bytes) - 1)) }
		// The last two are stored plus one.
		switch pc, own, exit := field(0, pcBytes), field(pcBytes, entryBytes)-1, field(pcBytes+entryBytes, pcBytes)-1; {
		case own < 0:
		case pc == offset || exit == offset:
			return own, own
		case pc < offset:
			before = own
		case after < 0:
			after = own
		}
	}
	return before, after
}

// A translation is a list of instructions that say how to make interpreted frames of an optimised one.
const (
	lastInterpretedFrame, firstBegin, lastBegin, sameAsBefore = 1, 14, 15, 44
	// operandCounts has a digit for each opcode.
	operandCounts = "643321343331003311101111111111111111101111121"
)

type instruction struct {
	opcode   byte
	operands [2]uint64
}

type interpretedFrame struct{ offset, literal int }

// interpretedFrames returns those of the translation at an index, outermost first.
func interpretedFrames(translations []byte, index int) (frames []interpretedFrame) {
	signed := func(operand uint64) int { return int(operand>>1) * (1 - 2*int(operand&1)) }
	for _, in := range translationAt(translations, index, true) {
		if in.opcode <= lastInterpretedFrame {
			frames = append(frames, interpretedFrame{signed(in.operands[0]), signed(in.operands[1])})
		}
	}
	return frames
}

// translationAt returns nil for one that makes no sense. It may repeat parts of an earlier one, which may not.
func translationAt(translations []byte, index int, mayRepeat bool) (all []instruction) {
	if index < 0 || index >= len(translations) {
		return nil
	}
	var earlier []instruction
	for rest := translations[index:]; len(rest) > 0; {
		in := instruction{opcode: min(rest[0], sameAsBefore), operands: [2]uint64{uint64(rest[0]) - sameAsBefore - 1}}
		count, isBegin := int(operandCounts[in.opcode]-'0'), in.opcode == firstBegin || in.opcode == lastBegin
		if rest[0] > sameAsBefore {
			count = 0
		} else if isBegin && len(all) > 0 {
			break
		}
		rest = rest[1:]
		for i := range count {
			operand, n := binary.Uvarint(rest)
			if n <= 0 {
				return nil
			} else if rest = rest[n:]; i < len(in.operands) {
				in.operands[i] = operand
			}
		}
		switch {
		case isBegin && in.operands[0] != 0 && mayRepeat:
			all, earlier = append(all, in), translationAt(translations, index-int(uint32(in.operands[0])), false)
		case in.opcode != sameAsBefore:
			all = append(all, in)
		case len(all) > len(earlier) || in.operands[0] > uint64(len(earlier)-len(all)):
			return nil
		default:
			all = append(all, earlier[len(all):][:in.operands[0]]...)
		}
	}
	return all
}
