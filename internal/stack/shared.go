package stack

import "slices"

// Innermost returns the given number of frames from the leaf on, or all if there are fewer.
func (s Stack) Innermost(frames int) Stack {
	// A frame is two numbers, and the last byte of a number has its top bit clear.
	for i, numbers := 0, 0; i < len(s); i++ {
		if s[i] < 0x80 {
			numbers++
		}
		if numbers == 2*frames {
			return s[:i+1]
		}
	}
	return s
}

// Shared returns the innermost and the outermost frames that some stacks have in common, with
// a marker for those in which they differ. There must be at least one stack.
func Shared(stacks []Stack) Stack {
	first := slices.Collect(stacks[0].frames())
	inner, outer, shortest := len(first), len(first), len(first)
	var other []frame
	for _, s := range stacks[1:] {
		other = slices.AppendSeq(other[:0], s.frames())
		shortest = min(shortest, len(other))
		in, out := 0, 0
		for in < min(inner, shortest) && first[in] == other[in] {
			in++
		}
		for out < min(outer, shortest) && first[len(first)-1-out] == other[len(other)-1-out] {
			out++
		}
		inner, outer = in, out
	}
	if len(stacks) == 1 {
		return stacks[0]
	}
	var b []byte
	for _, f := range slices.Concat(first[:inner], []frame{manyCallers.frame()}, first[len(first)-min(outer, shortest-inner):]) {
		b = appendFrame(b, f)
	}
	return Stack(b)
}
