// Package unwind turns a thread's registers and a copy of its stack into frames.
//
// For each address it works out a plan, from the first of these that applies:
// Go's function table, DWARF call frame information, known startup code, the
// instructions themselves, and the frame pointer. Plans are cached per file.
package unwind

import (
	"cmp"
	"debug/elf"
	"maps"
	"math"

	"github.com/ebpfprof/ebpfprof/internal/binary/cfi"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
)

// DefaultCacheBytes holds the rules of about 100,000 addresses.
const DefaultCacheBytes = 6 << 20

// Options configures an Unwinder.
type Options struct {
	// CacheBytes bounds rules, indexes and file blocks together. The index of
	// the file in use is kept even if it alone is larger. 0 is DefaultCacheBytes.
	CacheBytes int64
	// Machine is EM_X86_64 or EM_AARCH64. 0 is the host's.
	Machine elf.Machine
	// Waiter is what files are read through. While it has an error, walks end with
	// SlowTarget and no rule is found. Without one, a timeout is cached as a fault of the file.
	Waiter *slowio.Waiter
}

// Stats is what an Unwinder reports about itself.
type Stats struct {
	CacheBytes int64
	// Refused counts the files whose tables could not be used, by reason.
	Refused map[string]int64
}

// Unwinder walks stacks. It is not safe for concurrent use.
type Unwinder struct {
	arch    *architecture
	budget  int64
	used    int64 // By all of objects.
	blocks  *blockCache
	objects map[*elffile.File]*object
	clock   uint64
	refused map[string]int64
	waiter  *slowio.Waiter

	// guess is the plan for code of which nothing is known.
	guess *plan
	// These are scratch space.
	walker walker
	row    cfi.Row
	key    []byte
}

// New returns an Unwinder with empty caches.
func New(o Options) *Unwinder {
	budget := cmp.Or(o.CacheBytes, DefaultCacheBytes)
	u := &Unwinder{
		arch:    amd64(),
		budget:  budget,
		blocks:  newBlockCache(min(budget/8, maxBlockCacheBytes)),
		objects: map[*elffile.File]*object{},
		refused: map[string]int64{},
		waiter:  o.Waiter,
		guess:   &plan{kind: planGuess},
	}
	if cmp.Or(o.Machine, hostMachine) == elf.EM_AARCH64 {
		u.arch = aarch64()
	}
	return u
}

// Rule returns the rule for a return address less one.
func (u *Unwinder) Rule(code Code) Rule { return u.planFor(code, false).rule }

// ExactRule returns the rule for an instruction that has not started, if a table
// vouches for it.
func (u *Unwinder) ExactRule(code Code) Rule {
	if p := u.planFor(code, true); p.kind == planTable {
		return p.toRule(u.arch)
	}
	return Rule{}
}

// Bounds returns the range of the FDE or Go function that holds an ELF address.
func (u *Unwinder) Bounds(f *elffile.File, address uint64) (start, end uint64, ok bool) {
	o := u.object(f)
	defer u.noteSize(o)
	if !o.tablesOpen {
		o.openTables()
	}
	start, end, ok = o.bounds(address)
	o.tablesOpen = u.waiter.Err() == nil
	return start, end, ok && o.tablesOpen
}

// Forget drops all that is known of f. Call it before closing f.
func (u *Unwinder) Forget(f *elffile.File) {
	if o := u.objects[f]; o != nil {
		u.used -= o.accounted
		delete(u.objects, f)
		u.blocks.forget(f)
	}
}

// Stats returns the current figures.
func (u *Unwinder) Stats() Stats {
	return Stats{CacheBytes: u.used + u.blocks.bytes(), Refused: maps.Clone(u.refused)}
}

func (u *Unwinder) object(f *elffile.File) *object {
	o := u.objects[f]
	if o == nil {
		o = u.newObject(f)
		u.objects[f] = o
	}
	u.clock++
	o.lastUse = u.clock
	return o
}

// planFor takes exact for the address of an instruction that has not started.
// Otherwise the address is the last byte of a call.
func (u *Unwinder) planFor(code Code, exact bool) *plan {
	if code.File == nil || u.waiter.Err() != nil {
		return u.guess
	}
	o := u.object(code.File)
	cache := &o.returns
	if exact {
		cache = &o.exact
	}
	if p := (*cache)[code.Address]; p != nil {
		return p
	}
	if !o.tablesOpen {
		o.openTables()
	}
	made := o.makePlan(code.Address, exact, &u.row)
	if u.waiter.Err() != nil {
		o.tablesOpen = false
		return u.guess
	}
	u.key = made.appendKey(u.key[:0])
	p := o.intern(u.key, made)
	if *cache == nil {
		*cache = map[uint64]*plan{}
	}
	(*cache)[code.Address] = p
	u.noteSize(o)
	return p
}

// noteSize takes note of current's new size, and then makes room. It gives up
// first the plans for exact addresses, which seldom recur, then the files that
// were used longest ago, and last current's own plans.
func (u *Unwinder) noteSize(current *object) {
	u.measure(current)
	limit := u.budget - u.blocks.capacity
	if u.used <= limit {
		return
	}
	// Going well below the limit keeps the next addresses from coming here too.
	limit -= limit / 8
	for _, o := range u.objects {
		o.exact = nil
		u.measure(o)
	}
	for u.used > limit && len(u.objects) > 1 {
		var oldest *elffile.File
		lastUse := uint64(math.MaxUint64)
		for f, o := range u.objects {
			if o.lastUse < lastUse {
				oldest, lastUse = f, o.lastUse
			}
		}
		u.Forget(oldest)
	}
	if u.used > limit {
		current.dropPlans()
		u.measure(current)
	}
}

func (u *Unwinder) measure(o *object) {
	size := o.bytes()
	u.used += size - o.accounted
	o.accounted = size
}
