package stack

import (
	"maps"
	"slices"
)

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

// Typical leaves out the stacks whose outermost frames differ from those that most have in common. Most is
// the given share of all weights, which is over half.
func Typical(weights map[Stack]float64, share float64) []Stack {
	kept, rootFirst := slices.Sorted(maps.Keys(weights)), map[Stack][]frame{}
	var total float64
	for s, weight := range weights {
		total, rootFirst[s] = total+weight, slices.Collect(s.frames())
		slices.Reverse(rootFirst[s])
	}
	for depth := 0; ; depth++ {
		sums, most := map[frame]float64{}, (*frame)(nil)
		for _, s := range kept {
			if frames := rootFirst[s]; depth < len(frames) {
				if sums[frames[depth]] += weights[s]; sums[frames[depth]] >= share*total {
					most = &frames[depth]
				}
			}
		}
		if most == nil {
			return kept
		}
		kept = slices.DeleteFunc(kept, func(s Stack) bool { return depth >= len(rootFirst[s]) || rootFirst[s][depth] != *most })
	}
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
