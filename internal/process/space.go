package process

import (
	"errors"
	"iter"
	"os"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// readMappings adds what /proc shows now. What it no longer shows is kept,
// because the events being handled are from earlier.
func (p *Process) readMappings() {
	p.reread = kernel.Now()
	f, err := os.Open(p.procPath("maps"))
	if err != nil {
		p.noteFailure(err)
		return
	}
	defer f.Close()
	current, err := parseMaps(f)
	if errors.Is(err, errTooLarge) {
		p.refuse("maps_too_large")
		err = nil
	}
	if err != nil || !p.IsCurrent() {
		return
	}
	for _, m := range current {
		p.addMapping(m)
	}
}

// addNewMapping adds a range that has just been mapped. A library that was
// overwritten and loaded again has its old inode and often its old address.
func (p *Process) addNewMapping(m Mapping) {
	from, to := p.mappings.overlap(&m)
	rewritten := slices.ContainsFunc(p.mappings[from:to], func(old Mapping) bool {
		return old.source != nil && old.source.object != nil && old.source.object.wasRewritten()
	})
	if rewritten {
		p.mappings.insert(Mapping{Start: m.Start, End: m.End})
		p.tracker.renewSpace(p)
	}
	p.addMapping(m)
}

func (p *Process) addMapping(m Mapping) {
	if old := p.mappings.find(m.Start); old != nil && old.sameCode(&m) && old.source != nil && old.source.path == m.source.path {
		if m.End <= old.End {
			return
		}
		m.source = old.source
	}
	if len(p.mappings) >= maxMappings {
		p.mappings, p.reread = nil, 0
		p.tracker.renewSpace(p)
	} else if p.space != 0 && p.mappings.displaces(&m) {
		p.tracker.renewSpace(p)
	}
	m.Space = p.space
	p.mappings.insert(m)
}

// Space names the process's current mappings. It changes when code is replaced,
// which makes the unwind rules cached under the old value stale. Later values
// are greater.
func (p *Process) Space() uint32 { return p.space }

// Mapping returns the mapping that holds an address, or nil. It is valid until
// the next call on the process or its tracker.
func (p *Process) Mapping(address uint64) *Mapping {
	m := p.mappings.find(address)
	// Nothing reports mremap, and reports can be lost.
	if m == nil && kernel.Now().Sub(p.reread) > rereadEvery {
		p.readMappings()
		m = p.mappings.find(address)
	}
	return m
}

// Object returns the file behind m, even if its path has since been replaced.
// It returns nil if there is none, or it cannot be opened.
func (p *Process) Object(m *Mapping) *Object {
	if m.source == nil {
		return nil
	}
	return p.tracker.files.object(p, m)
}

// Objects yields each ELF file that the process has mapped as code, with the
// lowest such mapping.
func (p *Process) Objects() iter.Seq2[*Object, Mapping] {
	return func(yield func(*Object, Mapping) bool) {
		p.tracker.observe(p)
		seen := map[*Object]bool{}
		for i := range p.mappings {
			o := p.Object(&p.mappings[i])
			if o == nil || o.ELF == nil || o.Path == vdsoPath || seen[o] {
				continue
			}
			seen[o] = true
			if !yield(o, p.mappings[i]) {
				return
			}
		}
	}
}
