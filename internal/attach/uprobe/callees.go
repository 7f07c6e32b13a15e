package uprobe

import "slices"

// Extent is the addresses of a function, or of one part of it.
type Extent struct{ Start, End uint64 }

// Holds reports whether an address lies within it.
func (e Extent) Holds(address uint64) bool { return e.Start <= address && address < e.End }

// Callees returns the parts that a function consists of or jumps to, and the functions of this file that
// they call directly. Both are empty if it does not decode.
func (c *Code) Callees(function uint64) (parts, callees []Extent) {
	reached, _ := c.reach(function)
	add := func(to []Extent, address uint64) []Extent {
		if slices.ContainsFunc(to, func(e Extent) bool { return e.Holds(address) }) {
			return to
		}
		start, end, ok := c.bounds(address)
		if !ok {
			return to
		}
		return append(to, Extent{start, end})
	}
	for _, in := range reached {
		parts = add(parts, in.address)
		if section, ok := c.file.CodeSection(in.callee); in.callee != 0 && ok && !section.IsPLT() {
			callees = add(callees, in.callee)
		}
	}
	return parts, callees
}
