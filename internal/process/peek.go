package process

import (
	"iter"
	"os"

	"github.com/ebpfprof/ebpfprof/internal/elffile"
)

// Peek yields the files that the process has mapped as code, each open only until
// the next. Unlike Objects it keeps no file and does not describe the process, so
// it suits a look at every process of a host. Later mappings cause an Update.
func (p *Process) Peek() iter.Seq2[elffile.ID, *os.File] {
	return func(yield func(elffile.ID, *os.File) bool) {
		if p.mappings == nil {
			p.readMappings()
		}
		if p.Details.Root == nil {
			p.Details.Root = p.tracker.files.root(p)
		}
		for i := range p.mappings {
			m := &p.mappings[i]
			if m.source == nil || m.source.path == vdsoPath {
				continue
			}
			f, id := openMapped(p, m)
			if f == nil {
				continue
			}
			more := yield(id, f)
			_ = f.Close()
			if !more {
				return
			}
		}
	}
}
