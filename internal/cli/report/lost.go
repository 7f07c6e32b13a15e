package report

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// isOfScan reports whether a type comes from the scans of a heap.
func isOfScan(typeName string) bool {
	return slices.ContainsFunc([]profile.HeapView{profile.Lost, profile.Held}, func(v profile.HeapView) bool {
		return typeName == profile.HeapUser.Space(v).Name || typeName == profile.HeapUser.Objects(v).Name
	})
}

func evidenceOf(labels map[string][]string) profile.Evidence {
	first := func(key string) string { return append(slices.Clip(labels[key]), "")[0] }
	return profile.Evidence{State: profile.HeapView(first(otlp.LeakEvidence)), Type: first(otlp.LeakType), Holder: first(otlp.LeakHolder)}
}

// describeEvidence returns what follows the name of a leak's process.
func describeEvidence(e profile.Evidence) string {
	switch e.State {
	case profile.Lost:
		return ", lost: " + e.Type
	case profile.Held:
		return ", held by " + e.Holder + ": " + e.Type
	}
	return ""
}

// whyNoScan returns "" if it is known which of a process's blocks are lost.
func (p *process) whyNoScan() string {
	m := p.metrics()
	_, isKnown := m.Sum(profile.HeapLost)
	_, wasScanned := m.Sum(profile.HeapScanAge)
	switch {
	case isKnown:
		return ""
	case wasScanned && m.End() == profile.EndExit:
		return "could not tell: it had no whole scan as it exited. Only a recorded command itself is scanned then, and the log says if that fell short"
	case wasScanned:
		return "could not tell: its scan was not complete, and the log says why"
	case m.End() == profile.EndExit:
		return "could not tell: it was not scanned as it exited, which only a recorded command itself can be"
	case m.End() != "":
		return "could not tell: a signal ended it before it was scanned"
	}
	return "it was not scanned, which takes scan.enabled and a heap that grows"
}

// Unscanned returns a line for each process that has ended, and of which it is not known what it has lost. A limit of 0 shows all.
func Unscanned(r *Recording, limit int) []byte {
	var text bytes.Buffer
	count := 0
	for _, p := range r.byGrowth() {
		if why := p.whyNoScan(); why != "" && p.metrics().End() != "" {
			if count++; limit == 0 || count <= limit {
				fmt.Fprintf(&text, "Lost blocks of %v: %s.\n", p, why)
			}
		}
	}
	if limit > 0 && count > limit {
		fmt.Fprintf(&text, "(the same for %d more)\n", count-limit)
	}
	return text.Bytes()
}
