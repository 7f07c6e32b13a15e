package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"
)

const (
	// maxInlineDepth bounds the inlined calls at one address.
	maxInlineDepth = 256
	// maxReferences bounds the chain from a function's code to its name.
	maxReferences = 8
)

// scope is a function, or an inlined call, that holds a wanted address.
type scope struct {
	depth    int // In the tree of entries.
	function *function
	// call is the position in the enclosing scope. Its file is first an index
	// into the unit's line table.
	call     position
	callFile uint64
}

// reference is the offset of an entry.
type reference struct {
	data   *Data // nil for no entry.
	offset uint64
}

// function is a name being looked for.
type function struct {
	name, linkageName *text
	// next is the entry to look in next.
	next reference
	hops int
}

func (f *function) String() string { return cmp.Or(f.linkageName.String(), f.name.String()) }

// findScopes walks the unit's entries, and gives each query its chain of scopes.
func (r *reader) findScopes(u *unit, queries []*query) {
	for _, q := range queries {
		q.rust = u.root.attributes[slotLanguage].value == languageRust
	}
	var (
		e     entry
		found *scope
		named []*function
		depth int
		// The walk can stop on leaving the function that the last address is in.
		missing, lastDepth = len(queries), 0
	)
	visit := func(start, end uint64) {
		for _, q := range within(queries, start, end) {
			if r.steps++; found == nil {
				found = &scope{depth: depth, function: r.function(u, &e)}
				found.call.line, found.callFile = int(e.attributes[slotCallLine].value), e.attributes[slotCallFile].value
				named = append(named, found.function)
				r.kept += recordBytes
			}
			if len(q.scopes) == 0 && e.tag == dwarf.TagSubprogram {
				missing, lastDepth = missing-1, depth
			}
			q.enter(found, e.tag == dwarf.TagSubprogram)
		}
	}
	c := r.at(sectionInfo, u.children)
	for c.Before(u.end) && (missing > 0 || depth > lastDepth) && r.readEntry(c, u, &e) {
		if e.tag == dwarf.TagSubprogram || e.tag == dwarf.TagInlinedSubroutine {
			found = nil
			r.eachRange(u, &e, visit)
		}
		if e.children {
			depth++
		} else if e.tag == 0 {
			depth--
		}
	}
	r.note(c.Err())
	for _, f := range named {
		if r.follow(u, f); f.next.data != nil {
			r.pending = append(r.pending, f)
		}
	}
}

func (q *query) enter(s *scope, outermost bool) {
	if outermost {
		q.scopes = q.scopes[:0]
	}
	for len(q.scopes) > 0 && q.scopes[len(q.scopes)-1].depth >= s.depth {
		q.scopes = q.scopes[:len(q.scopes)-1]
	}
	if (outermost || len(q.scopes) > 0) && len(q.scopes) <= maxInlineDepth {
		q.scopes = append(q.scopes, s)
	}
}

// function shares one search among all the inlined copies of a function.
func (r *reader) function(u *unit, e *entry) *function {
	f := &function{}
	r.learn(u, e, f)
	if f.name != nil || f.next.data == nil {
		return f
	}
	if r.functions[f.next] == nil {
		r.functions[f.next] = f
	}
	return r.functions[f.next]
}

// learn takes names from an entry, and notes where else to look.
func (r *reader) learn(u *unit, e *entry, f *function) {
	if f.name == nil {
		f.name = r.text(u, sectionInfo, e.attributes[slotName])
	}
	f.linkageName, f.next = r.text(u, sectionInfo, e.attributes[slotLinkageName]), reference{}
	if f.hops++; f.linkageName != nil || f.hops > maxReferences {
		return
	}
	switch origin := e.attributes[slotOrigin]; origin.form {
	case formRef1, formRef2, formRef4, formRef8, formRefUdata:
		f.next = reference{r.data, u.offset + origin.value}
	case formRefAddr:
		f.next = reference{r.data, u.contribution[sectionInfo] + origin.value}
	case formGNURefAlt, formRefSup4, formRefSup8:
		f.next = reference{r.data.supplement, origin.value}
	default:
	}
}

// follow pursues a name as far as the loaded unit goes.
func (r *reader) follow(u *unit, f *function) {
	var e entry
	for f.next.data == r.data && f.next.offset > u.offset && f.next.offset < u.end {
		if !r.readEntry(r.at(sectionInfo, f.next.offset), u, &e) {
			r.note(ErrCorrupt)
			f.next = reference{}
			return
		}
		r.learn(u, &e, f)
	}
}

// followReferences pursues names into other units, in passes over the file.
func (b *batch) followReferences() {
	for range maxReferences {
		pending := slices.DeleteFunc(b.pending, func(f *function) bool { return f.next.data == nil })
		slices.SortFunc(pending, func(x, y *function) int { return cmp.Compare(x.next.offset, y.next.offset) })
		b.pending = pending
		loaded := map[*Data]*unit{}
		for _, f := range pending {
			d, offset := f.next.data, f.next.offset
			if d == nil {
				continue
			}
			r := b.reader(d)
			r.index()
			u := loaded[d]
			if u == nil || offset < u.offset || offset >= u.end {
				u = nil
				if n, _ := slices.BinarySearch(d.units, offset); n > 0 {
					u = r.loadUnit(d.units[n-1])
				}
				loaded[d] = u
			}
			if u != nil {
				r.follow(u, f)
			}
		}
	}
}
