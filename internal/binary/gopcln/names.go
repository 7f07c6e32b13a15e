package gopcln

// maxLookupFunctions bounds a search by name. The linker puts the runtime's few
// thousand functions first.
const maxLookupFunctions = 1 << 16

// Lookup returns a function of the runtime by its name. It reads the table from
// its start, so callers keep the answer.
func (t *Table) Lookup(name string) (Func, bool) {
	const batch = 1024
	for first := uint64(0); first < min(t.count, maxLookupFunctions); first += batch {
		// One part of the table at a time, or each read would empty the cursor's window.
		n := min(batch, t.count-first)
		var entries, names [batch]uint32
		for i := range n {
			entries[i] = t.u32(t.funcs + 8*(first+i))
			names[i] = t.c.U32()
		}
		for i := range n {
			names[i] = t.u32(t.funcs + uint64(names[i]) + 4)
		}
		for i := range n {
			if t.c.Text(t.names+uint64(names[i])) == name {
				return t.Find(t.text + uint64(entries[i]))
			}
		}
	}
	return Func{}, false
}

// InlinedAt returns, innermost first, the addresses by which the runtime's own
// tracebacks stand for the callers that an address was inlined into.
func (t *Table) InlinedAt(fn Func, address uint64) (callers []uint64) {
	for range maxInlineDepth {
		_, caller, ok := t.inlinedCall(fn, address)
		if !ok {
			break
		}
		callers, address = append(callers, caller), caller
	}
	return callers
}
