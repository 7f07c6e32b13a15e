package process

import (
	"iter"
	"os"
	"path"
	"strings"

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

// IsProgram reports an executable, as opposed to a library. o.ELF must be set.
func (o *Object) IsProgram() bool { return o.ELF.Soname() == "" && o.ELF.Entry() != 0 }

// IsNamed reports whether a user's name for a library means this file: its path, or
// its name or soname with or without what follows a dot. A version after a
// hyphen may be left out too, as in libc-2.31.so.
func (o *Object) IsNamed(library string) bool {
	matches := func(name string) bool {
		rest, ok := strings.CutPrefix(name, library)
		return ok && (rest == "" || rest[0] == '.' || rest[0] == '-' && strings.IndexAny(rest, "0123456789") == 1)
	}
	if strings.Contains(library, "/") {
		return matches(o.Path)
	}
	return matches(path.Base(o.Path)) || matches(o.ELF.Soname())
}
