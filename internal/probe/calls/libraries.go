package calls

import (
	"regexp"
	"strings"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// libcFunction is a function of the libc group.
type libcFunction struct {
	function
	// hijackable means that it is no cancellation point and calls no code of the
	// program's, so nothing unwinds through it and a return probe is safe.
	hijackable bool
}

func libcFunctions() map[string]libcFunction {
	functions := map[string]libcFunction{}
	add := func(r result, movesBytes, hijackable bool, names string) {
		for name := range strings.FieldsSeq(names) {
			functions[name] = libcFunction{function{profile.GroupLibc, name, r, movesBytes}, hijackable}
		}
	}
	add(resultLong, true, false, "read readv pread pread64 preadv preadv64 preadv2 preadv64v2 "+
		"write writev pwrite pwrite64 pwritev pwritev64 pwritev2 pwritev64v2")
	add(resultInt, false, false, "open open64 openat openat64 creat creat64 close fsync fdatasync sync_file_range "+
		"fcntl fcntl64 msync shm_open")
	add(resultInt, false, true, "close_range syncfs fileno munmap mprotect madvise mlock munlock mlockall munlockall "+
		"shm_unlink memfd_create")
	add(resultLong, false, true, "lseek lseek64 mmap mmap64 mremap")
	add(resultPointer, false, false, "fdopen")
	add(resultPointer, false, true, "malloc calloc aligned_alloc memalign valloc pvalloc")
	add(resultStatus, false, true, "posix_memalign")
	// realloc also returns NULL when it frees.
	add(resultNothing, false, true, "sync free realloc reallocarray")
	return functions
}

// isLibc covers the libraries that glibc had these functions in before 2.34, and
// programs that have them linked in.
func isLibc(o *process.Object) bool {
	name, _, _ := strings.Cut(o.ELF.Soname(), ".")
	return name == "libc" || name == "libpthread" || name == "librt" || o.IsNamed("libc") ||
		o.IsProgram() && o.ELF.Interpreter() == ""
}

// isMPI is not true of a tool that wraps MPI's functions, whose calls would count twice.
func isMPI(file *elffile.File) bool {
	symbols, _ := file.Functions(func(name []byte) bool { return string(name) == "PMPI_Init" })
	return len(symbols) > 0
}

// mpiFunctions returns what a symbol is in the mpi group. Fortran's bindings call
// C's, and so count under their names.
func mpiFunctions() func(symbol string) (function, bool) {
	inC := regexp.MustCompile(`^MPI_[A-Z][a-z0-9_]*$`)
	inFortran := regexp.MustCompile(`_f(08)?$`)
	noStatus := regexp.MustCompile(`^MPI_(Wtime|Wtick|Aint_.*|.*_(c2f|f2c|toint|fromint))$`)
	return func(symbol string) (function, bool) {
		if !strings.HasPrefix(symbol, "MPI_") || !inC.MatchString(symbol) || inFortran.MatchString(symbol) {
			return function{}, false
		}
		if noStatus.MatchString(symbol) {
			return function{group: profile.GroupMPI, name: symbol}, true
		}
		return function{group: profile.GroupMPI, name: symbol, result: resultStatus}, true
	}
}
