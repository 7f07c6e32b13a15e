// Package source chooses how each process's main heap is measured: by the cheapest source that
// tells the truth about it, and by one at most, so that no block is counted twice. The C heap
// of a Go program is another heap, and can have a source of its own. The sources themselves are
// the packages beneath it.
package source

import (
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
)

// Candidate is a source that competes for the main heap of processes.
type Candidate struct {
	// Source is its value of heap.source.
	Source string
	// Detect reports whether a file makes the source possible. Its error says why a file that
	// seems to cannot be used. It must only read the file.
	Detect func(f *elffile.File, isProgram bool) (bool, error)
	// HasC is set for a source that reads the heap of a language's runtime. It reports whether
	// a file that Detect accepts has a C heap as well. It must only read the file.
	HasC func(f *elffile.File) bool
}

// offer says which source a file makes possible. best and refusedBy are ranks: indexes into the
// candidates, of which the first is preferred. A rank of len(candidates) means none.
type offer struct {
	best int
	// hasC is set if the best leaves a C heap unmeasured. forC is the best of those that can measure one.
	hasC bool
	forC int
	// refusal is the error of the candidate at refusedBy.
	refusedBy int
	refusal   error
}

// examine looks past the source of a runtime only if discover is set.
func examine(candidates []Candidate, f *elffile.File, isProgram, discover bool) offer {
	o := offer{best: len(candidates), forC: len(candidates), refusedBy: len(candidates)}
	for rank, c := range candidates {
		possible, err := c.Detect(f, isProgram)
		if err != nil && o.refusal == nil {
			o.refusedBy, o.refusal = rank, err
		}
		if !possible {
			continue
		}
		o.best = min(o.best, rank)
		if c.HasC == nil {
			o.forC = rank
			break
		}
		o.hasC = discover && c.HasC(f)
		if !o.hasC {
			break
		}
	}
	return o
}

// choose returns a process's source, or "" for none. best is the lowest rank that its files offer.
// Uprobes come last, because only they cost a target much: they are for a process that heap.attach
// allows, once none of its files can offer anything cheaper.
func choose(wanted string, candidates []Candidate, best int, mayProbe, allFilesRead bool) string {
	switch {
	case wanted == config.SourceUprobe:
		return wanted
	case best < len(candidates):
		return candidates[best].Source
	case wanted == config.SourceAuto && mayProbe && allFilesRead:
		return config.SourceUprobe
	}
	return ""
}
