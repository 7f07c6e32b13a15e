package report

import (
	"path"
	"regexp"
	"strings"
)

// Origin is whose code a frame is. It is a guess from names and paths, and decides only what is shown first.
type Origin int

// The origins, from the most telling to the least.
const (
	Own Origin = iota
	// Dependency is a library that has been installed.
	Dependency
	// Standard is an allocator or a wrapper of one, a language's runtime or standard library, or a marker such as [truncated].
	Standard
)

var (
	standardBinary = regexp.MustCompile(`^(ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|jemalloc|tcmalloc\w*|mimalloc|ebpfprof|ffi|uv|` +
		`python[\d.]*|jvm|java|jli|node|std)[.-]|(python[\d.]*|node|nodejs|java)$|_\w+\.cpython-|\[)`)
	standardFunction = regexp.MustCompile(`^(\[|<?&?(mut )?(std|core|alloc|hashbrown|__gnu_cxx|__cxxabiv1|v8|node)::|<\S+ as (std|core|alloc)::|` +
		`[\w:<>*& ]+ (std|__gnu_cxx)::[^(]*$|operator new|__rust_|__rdl_|__rg_|__libc_|_start$|_cgo_|(java|javax|jdk|sun|com\.sun)\.|Java_(java|jdk|sun)_)`)
	allocatorName = regexp.MustCompile(`(?i)^[a-z_\d]*?(malloc|calloc|realloc|palloc|pnalloc|strn?dup|memdup|memalign|mem_alloc)[a-z_\d]*$`)
	standardFile  = regexp.MustCompile(`^node:|^<frozen |^/rustc/|^/rust/deps/|/usr/src/rustc-|/include/c\+\+/|/lib/python\d[\d.t]*/|^_cgo_`)
	goStandard    = regexp.MustCompile(`^(archive|bufio|bytes|compress|container|context|crypto|database|encoding|errors|fmt|hash|html|image|internal|io|iter|` +
		`log|maps|math|mime|net|os|path|reflect|regexp|runtime|slices|sort|strconv|strings|sync|syscall|text|time|unicode|unique|vendor)[./]`)
	dependencyPath = regexp.MustCompile(`/(site-packages|dist-packages|node_modules|pkg/mod|\.cargo/(registry|git)|vendor)/|^/usr/include/|@v\d+\.\d+\.\d+`)
	systemLibrary  = regexp.MustCompile(`^(/usr)?/lib\w*/.*\.so`)
)

// Origin returns whose code it is.
func (f *Frame) Origin() Origin {
	file := ""
	if f.File != nil {
		file = *f.File
	}
	isGo := strings.HasSuffix(file, ".go") || strings.HasSuffix(file, ".s")
	switch {
	case standardFunction.MatchString(f.Function), allocatorName.MatchString(f.Function), isGo && goStandard.MatchString(f.Function):
		return Standard
	case dependencyPath.MatchString(file), dependencyPath.MatchString(f.Binary):
		return Dependency
	case standardFile.MatchString(file), f.Binary != "" && standardBinary.MatchString(path.Base(f.Binary)):
		return Standard
	case systemLibrary.MatchString(f.Binary), f.Line == nil && strings.Contains(path.Base(f.Binary), ".so"):
		return Dependency
	}
	return Own
}
