package process

import (
	"errors"
	"iter"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// readMappings adds what /proc shows now. What it no longer shows is kept,
// because the events being handled are from earlier. Its error is a timeout.
func (p *Process) readMappings() error {
	p.maps.wanted = true
	return p.complete(&p.maps, p.readMaps)
}

// readMaps returns the work of readMappings.
func (p *Process) readMaps() func() outcome {
	p.reread = kernel.Now()
	if p.mappings == nil {
		p.mappings = mappings{} // From now on, the kernel's reports are applied.
	}
	directory, changes, root, replaced := p.directory(), p.changes, p.Details.Root, p.replaced
	return func() outcome {
		current, err := directory.mappings()
		directory.restoreCopies(&current, root)
		return outcome{func() { p.takeMappings(current, err, p.changes != changes, replaced) }, func() {}}
	}
}

// takeMappings adds the result of a read. If that is stale, it only fills gaps, and gives the replaced code its files.
func (p *Process) takeMappings(current mappings, err error, stale bool, replaced span) {
	if p.maps.settle(err); p.replaced == replaced {
		p.replaced = span{}
	}
	p.noteFailure(err)
	if errors.Is(err, errTooLarge) {
		p.refuse("maps_too_large")
		err = nil
	}
	if err != nil || !p.IsCurrent() {
		return
	}
	for _, m := range current {
		if from, to := p.mappings.overlap(&m); !stale || from == to || m.source != nil && replaced.has(m.Start) {
			p.addMapping(m)
		}
	}
}

// insertMapping leaves alone the list of a relative.
func (p *Process) insertMapping(m Mapping) {
	if p.sharesMappings {
		p.mappings, p.sharesMappings = slices.Clone(p.mappings), false
	}
	p.mappings.insert(m)
}

// addNewMapping adds a range that has just been mapped. A library that was
// overwritten and loaded again has its old inode and often its old address.
func (p *Process) addNewMapping(m Mapping) {
	p.changes++
	from, to := p.mappings.overlap(&m)
	rewritten := slices.ContainsFunc(p.mappings[from:to], func(old Mapping) bool {
		return old.source != nil && old.source.object != nil && old.source.object.wasRewritten()
	})
	// The copy may be mapped first, then filled, and then protected anew.
	if m.mayBeCopy() && (p.mappings.displaces(&m) || p.lastReplaced == span{m.Start, m.End}) {
		p.replaced, p.lastReplaced = p.replaced.with(&m), span{m.Start, m.End}
	}
	if rewritten {
		p.insertMapping(Mapping{Start: m.Start, End: m.End})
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
	p.insertMapping(m)
}

// Space names the process's current mappings. It changes when code is replaced,
// which makes the unwind rules cached under the old value stale. Later values
// are greater.
func (p *Process) Space() uint32 { return p.space }

// Mapping returns the mapping that holds an address, or nil. It is valid until
// the next call on the process or its tracker.
func (p *Process) Mapping(address uint64) *Mapping {
	m, _ := p.mapping(address)
	return m
}

// KnownMapping is Mapping for what may be no address at all. It reads nothing.
func (p *Process) KnownMapping(address uint64) *Mapping { return p.mappings.find(address) }

func (p *Process) mapping(address uint64) (*Mapping, error) {
	m := p.mappings.find(address)
	// Nothing reports mremap, and reports can be lost.
	// Code that runs where a file's was may be a copy of that.
	if m == nil && (p.maps.wanted || kernel.Now().Sub(p.reread) > rereadEvery) || p.replaced.has(address) {
		err := p.readMappings()
		return p.mappings.find(address), err
	}
	return m, nil
}

// Object returns the file behind m, even if its path has since been replaced.
// It returns nil if there is none, or it cannot be opened or is yet to be.
func (p *Process) Object(m *Mapping) *Object {
	o, _ := p.object(m)
	return o
}

func (p *Process) object(m *Mapping) (*Object, error) {
	if m.source == nil {
		return nil, nil
	}
	return p.tracker.files.object(p, m)
}

// Locate is Mapping and Object together. Its error is a slowio.ErrTimeout, and
// means that either is yet to be read.
func (p *Process) Locate(address uint64) (*Mapping, *Object, error) {
	m, err := p.mapping(address)
	if m == nil {
		return nil, nil, err
	}
	o, err := p.object(m)
	return m, o, err
}

// OpenFiles opens the files that Objects yields. If some are yet to be read, it returns
// a slowio.ErrTimeout, and listeners get another Update when they have been.
func (p *Process) OpenFiles() error {
	p.wantsFiles = true
	_ = p.tracker.observe(p)
	timeout := p.complete(&p.maps, p.readMaps)
	for i := range p.mappings {
		// One at a time, so that a slow process has few reads under way.
		if _, err := p.object(&p.mappings[i]); errors.Is(err, slowio.ErrPending) {
			return err
		} else if err != nil {
			timeout = err
		}
	}
	return timeout
}

// Changes returns a number that differs once the process has mapped more code.
func (p *Process) Changes() int { return p.changes + len(p.mappings) }

// ProgramAnd returns the lowest mapping of the process's program, and of each library whose path is wanted, by its
// file. It opens no others. Its error is a timeout, after which listeners get another Update.
func (p *Process) ProgramAnd(isWanted func(library string) bool) (map[*Object]Mapping, error) {
	if err := p.tracker.observe(p); err != nil {
		return nil, err
	}
	found := map[*Object]Mapping{}
	for i := 0; i < len(p.mappings); i++ {
		m := p.mappings[i]
		if m.source == nil || m.source.path != p.executablePath && !isWanted(m.source.path) {
			continue
		}
		o, err := p.object(&m)
		if err != nil {
			return nil, err
		}
		if _, seen := found[o]; o != nil && o.ELF != nil && !seen {
			found[o] = m
		}
	}
	return found, nil
}

// Objects yields each ELF file that the process has mapped as code, with the
// lowest such mapping. It leaves out those that OpenFiles is waiting for.
func (p *Process) Objects() iter.Seq2[*Object, Mapping] {
	return func(yield func(*Object, Mapping) bool) {
		_ = p.OpenFiles()
		seen := map[*Object]bool{}
		for i := range p.mappings {
			if p.mappings[i].source == nil {
				continue
			}
			o := p.mappings[i].source.object
			if o == nil || o.closed || o.ELF == nil || o.Path == vdsoPath || seen[o] {
				continue
			}
			seen[o] = true
			if !yield(o, p.mappings[i]) {
				return
			}
		}
	}
}
