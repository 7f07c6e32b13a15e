package calls

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/probe"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// kernelSet is a group or a pattern, with what this kernel has of it.
type kernelSet struct {
	label, group string
	concepts     []concept
	// signatures is of all the kernel's functions, and shared between the sets.
	signatures map[string]signature
}

// signature is what a probe must know of a function.
type signature struct {
	arguments int
	result    result
	// ambiguous means that several functions have the name.
	ambiguous bool
}

// chooseKernelFunctions attaches nothing.
func chooseKernelFunctions(env probe.Env, c *config.Calls) (sets []kernelSet, _ error) {
	patterns := slices.DeleteFunc(patternsOf(c), func(p pattern) bool { return !p.Kernel })
	if !c.Has(profile.GroupVFS) && !c.Has(profile.GroupExt4) && !c.Has(profile.GroupPageCache) && len(patterns) == 0 {
		return nil, nil
	}
	signatures, err := readSignatures(env.Kernel.Types())
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(signatures))
	add := func(label, group string, concepts []concept) {
		sets = append(sets, kernelSet{label, group, concepts, signatures})
	}
	if c.Has(profile.GroupVFS) {
		add(profile.GroupVFS, profile.GroupVFS, concepts(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, "vfs_") })...))
	}
	if c.Has(profile.GroupExt4) {
		add(profile.GroupExt4, profile.GroupExt4, ext4Concepts())
	}
	if c.Has(profile.GroupPageCache) {
		add(profile.GroupPageCache, profile.GroupPageCache, pageCacheConcepts())
	}
	unsafe := unsafeFunctions()
	for _, pattern := range patterns {
		var kept, left []string
		for _, name := range names {
			if !pattern.Symbol.MatchString(name) {
				continue
			}
			if unsafe.MatchString(name) {
				left = append(left, name)
			} else {
				kept = append(kept, name)
			}
		}
		log := env.Log.With(zap.Stringer("pattern", pattern))
		switch {
		case len(kept) > MaxMatches:
			return nil, tooMany(pattern.String(), len(kept))
		case left != nil:
			log.Warn("A pattern matches locking, tracing or other functions that are not safe to probe, and they are left out", someOf(left)...)
		case kept == nil:
			log.Warn("A pattern matches no function of the kernel")
		}
		if kept != nil {
			add(pattern.String(), profile.GroupFunctions, concepts(kept...))
		}
	}
	return sets, nil
}

func someOf(functions []string) []zap.Field {
	return []zap.Field{zap.Int("count", len(functions)), zap.Strings("functions", functions[:min(len(functions), 10)])}
}

// readSignatures lists the functions of the kernel and of the modules that are loaded.
func readSignatures(types *btf.Cache) (map[string]signature, error) {
	signatures := map[string]signature{}
	modules, _ := types.Modules()
	for _, module := range append([]string{""}, modules...) {
		spec, err := types.Kernel()
		if module != "" {
			if spec, err = types.Module(module); err != nil {
				continue // It has been unloaded, or its types are broken.
			}
		}
		if err != nil {
			return nil, fmt.Errorf("read the kernel's BTF: %w", err)
		}
		for t, err := range spec.All() {
			if err != nil {
				return nil, fmt.Errorf("list the kernel's functions: %w", err)
			}
			if f, ok := t.(*btf.Func); ok {
				s := signatureOf(f)
				_, s.ambiguous = signatures[f.Name]
				signatures[f.Name] = s
			}
		}
	}
	return signatures, nil
}

func signatureOf(f *btf.Func) (s signature) {
	proto, ok := f.Type.(*btf.FuncProto)
	if !ok {
		return s
	}
	for _, parameter := range proto.Params {
		size, _ := btf.Sizeof(parameter.Type)
		s.arguments += (size + 7) / 8
	}
	switch t := btf.UnderlyingType(proto.Return).(type) {
	case *btf.Pointer:
		s.result = resultLong
	case *btf.Int:
		if t.Encoding == btf.Signed && t.Size == 4 {
			s.result = resultInt
		} else if t.Encoding == btf.Signed && t.Size == 8 {
			s.result = resultLong
		}
	}
	return s
}
