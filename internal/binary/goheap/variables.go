package goheap

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/binary/gopcln"
)

// defaultRate is the value that runtime.MemProfileRate starts with.
const defaultRate = 512 << 10

// finder finds the ELF addresses of the runtime's variables without symbols, in the code that
// uses them. Its errors wrap ErrUnknownLayout.
type finder struct {
	file      *elffile.File
	functions *gopcln.Table
}

// usedBy returns the variables that a function refers to and that fit, in the order of their first use.
func (f finder) usedBy(function string, fits func(uint64) bool) (found []uint64) {
	fn, ok := f.functions.Lookup(function)
	if !ok {
		return nil
	}
	for _, address := range references(f.file, fn.Entry, fn.End) {
		if address%8 == 0 && !slices.Contains(found, address) && fits(address) {
			found = append(found, address)
		}
	}
	return found
}

func (f finder) startsAsZero(address uint64) bool { return isZeroFilled(f.file, address) }

func (f finder) startsAsDefaultRate(address uint64) bool {
	var value [8]byte
	return f.file.ReadAddress(value[:], address) == nil && binary.LittleEndian.Uint64(value[:]) == defaultRate
}

func theOnly(found []uint64, name string) (uint64, error) {
	if len(found) != 1 {
		return 0, fmt.Errorf("%w: its code has %d variables that could be %s, not one", ErrUnknownLayout, len(found), name)
	}
	return found[0], nil
}

// sharedBy returns the variables that fit and that two functions both refer to.
func (f finder) sharedBy(first, second string, fits func(uint64) bool) []uint64 {
	inSecond := f.usedBy(second, fits)
	return f.usedBy(first, func(address uint64) bool { return slices.Contains(inSecond, address) })
}

// buckets finds the head of the profile's list. The first function also refers to locks, if it was built without inlining.
func (f finder) buckets() (uint64, error) {
	return theOnly(f.sharedBy("runtime.mProf_FlushLocked", "runtime.stkbucket", f.startsAsZero), "runtime.mbuckets")
}

// rate finds the one variable that runtime.nextSample reads. Where that function is inlined,
// it is the one that its two callers have in common.
func (f finder) rate(isAssigned bool) (uint64, error) {
	fits := f.startsAsDefaultRate
	if isAssigned {
		fits = f.startsAsZero
	}
	found := f.sharedBy("runtime.profilealloc", "runtime.allocmcache", fits)
	if len(found) == 0 {
		found = f.usedBy("runtime.nextSample", fits)
	}
	return theOnly(found, "runtime.MemProfileRate")
}

// goroutines finds the length and the address of the list of all goroutines. The runtime
// must load them in that order, so that the list is never shorter than the length says.
func (f finder) goroutines() (length, list uint64, err error) {
	for _, function := range []string{"runtime.forEachGRace", "runtime.atomicAllG"} {
		if found := f.usedBy(function, f.startsAsZero); len(found) == 2 {
			return found[0], found[1], nil
		}
	}
	return 0, 0, fmt.Errorf("%w: its code does not lead to runtime.allglen and runtime.allgptr", ErrUnknownLayout)
}
