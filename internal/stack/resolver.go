package stack

import (
	"time"

	"github.com/cilium/ebpf"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
	"github.com/ebpfprof/ebpfprof/internal/stack/unwind"
)

// Options configures a Resolver.
type Options struct {
	Depth      int
	CacheBytes int64
	PerThread  bool
	// Runtimes are those whose frames are shown. Their functions take up to FunctionBytes.
	Runtimes      []runtimes.Runtime
	FunctionBytes int64
	Log           *zap.Logger
}

// Resolver finishes the stack walks that the kernel began, and teaches the
// kernel the rules that it lacked. It is not safe for concurrent use.
type Resolver struct {
	options  Options
	unwinder *unwind.Unwinder
	rules    *ebpf.Map
	copies   copies
	// waiter is what all files are read through, so that none holds up the event lock.
	waiter    *slowio.Waiter
	prepared  prepared
	languages languages
	// installed says when each rule was last written. The samples that were in
	// the ring by then need not write it again.
	installed map[bpf.SharedRuleKey]kernel.Time

	// walked has frames that the kernel reported in this interval, which recur a lot.
	walked [1024]walkedFrame

	stacks, copied map[string]int64
	incomplete     map[marker]int64

	// Reused from one sample to the next. depth is how many user frames it may have.
	depth  int
	space  addressSpace
	input  unwind.Input
	frames []unwind.Frame
	// natives has an entry for each user frame in out. It holds only if the sample has a runtime's section, or is of a blocked thread.
	natives []runtimes.Native
	out     []byte
}

type walkedFrame struct {
	pc    uint64
	space uint32
	frame []byte
}

// NewResolver returns a Resolver that writes the kernel's rule cache.
func NewResolver(k *kernel.Kernel, o Options) *Resolver {
	waiter := slowio.NonBlocking()
	return &Resolver{
		waiter:     waiter,
		space:      addressSpace{waiter: waiter},
		options:    o,
		languages:  newLanguages(o),
		unwinder:   unwind.New(unwind.Options{CacheBytes: o.CacheBytes, Waiter: waiter}),
		rules:      k.Rules,
		copies:     copies{pending: map[copyKey]*stackCopy{}},
		installed:  map[bpf.SharedRuleKey]kernel.Time{},
		stacks:     map[string]int64{},
		copied:     map[string]int64{},
		incomplete: map[marker]int64{},
	}
}

// AddPart takes in a record of registers or of a stack page.
func (r *Resolver) AddPart(record kernel.Record) { r.copies.add(record) }

// Done drops a sample's stack copy, whether it was resolved or not.
func (r *Resolver) Done(s kernel.Sample) {
	r.prepared.valid = false
	if s.Walk >= bpf.SharedWalkWALK_COPIED {
		r.copies.discard(&s.Event)
	}
}

// Thread returns the sample's thread, if threads are told apart.
func (r *Resolver) Thread(s kernel.Sample) Thread {
	if !r.options.PerThread {
		return Thread{}
	}
	return Thread{s.Event.Tid, s.Comm}
}

// Resolve returns the bytes of the sample's Stack, valid until the next call.
// probe names the caller in telemetry. atCall says that the sample's pc is a
// return address.
func (r *Resolver) Resolve(p *process.Process, s kernel.Sample, probe string, atCall bool) []byte {
	return r.resolve(p, s, probe, start{atCall: atCall, teach: atCall})
}

// start says how to go on from where the kernel stopped.
type start struct {
	atCall bool
	// teach gives the kernel the rules that are used.
	teach bool
	// live reads the stack from the thread, instead of the sample's copy.
	live bool
}

func (r *Resolver) resolve(p *process.Process, s kernel.Sample, probe string, from start) []byte {
	r.out, r.space.process = r.out[:0], p
	for i, pc := range s.Kernel {
		r.out = appendFrame(r.out, frame{kind: inKernel, address: pc - uint64(min(i, 1))})
	}
	if s.Walk == bpf.SharedWalkWALK_NONE {
		if len(r.out) == 0 {
			r.out = appendFrame(r.out, noFrames.frame())
		}
		return r.out
	}
	r.stacks[probe]++
	if s.Walk >= bpf.SharedWalkWALK_COPIED {
		r.copied[probe]++
	}
	end := r.prepared.end
	if r.prepared.isFor(s, from) {
		r.out = append(r.out, r.prepared.frames...)
	} else {
		end = r.userFrames(s, from)
	}
	if end != complete {
		r.incomplete[end]++
		r.out = appendFrame(r.out, end.frame())
	}
	return r.out
}

// userFrames appends them to r.out.
func (r *Resolver) userFrames(s kernel.Sample, from start) marker {
	r.waiter.Clear()
	in, err := r.languages.of(r.space.process)
	first, weaves := len(r.out), r.beginWeaving(in, s, from)
	// The kernel must not learn to walk through frames that may turn out to be a runtime's.
	from.teach = from.teach && err == nil
	end := r.walk(in, s, from)
	// Native frames are better than none, so a runtime is waited for only while that is soon over.
	if r.space.process.IsWorthWaiting(err) {
		_ = r.waiter.Note(err)
	}
	if weaves && r.waiter.Err() == nil {
		end = r.weave(in, first, end)
	}
	if r.waiter.Err() != nil {
		return slowTarget
	}
	return end
}

func (r *Resolver) walk(l *language, s kernel.Sample, from start) marker {
	var sp uint64
	if len(s.Runtime) > 0 {
		sp = s.Runtime[0]
		for _, word := range s.User {
			_, size := kernel.UserFrame(word)
			sp -= size
		}
	}
	for _, word := range s.User {
		pc, size := kernel.UserFrame(word)
		r.natives, sp = append(r.natives, runtimes.Native{SP: sp}), sp+size
		known := &r.walked[(pc^pc>>10^uint64(s.Space))%uint64(len(r.walked))]
		if current := r.space.process.Space(); known.pc == pc && known.space == current && s.Space == current {
			r.out = append(r.out, known.frame...)
			continue
		}
		before := len(r.out)
		m := r.addFrame(pc - 1)
		if m == nil {
			return noMapping
		}
		*known = walkedFrame{pc, r.space.process.Space(), append(known.frame[:0], r.out[before:]...)}
		if m.Space > s.Space && !r.ruleHeld(pc, s.Space) {
			return staleRule
		}
	}
	switch s.Walk {
	case bpf.SharedWalkWALK_COMPLETE:
		return complete
	case bpf.SharedWalkWALK_DEPTH_LIMIT:
		return depthLimit
	case bpf.SharedWalkWALK_32BIT:
		return is32Bit
	}

	r.setInput(s, from.atCall)
	if c := r.copies.find(&s.Event); from.live && c != nil {
		r.input.Memory = liveStack{r.space, int(s.Event.Tid), c}
	}
	var end unwind.End
	r.frames, end = r.unwinder.Walk(&r.input, r.frames[:0])
	if end == unwind.SlowTarget && len(r.frames) == 0 {
		r.addLeaf(s.Pc, from.atCall)
	}
	if from.teach && !from.atCall && len(r.frames) > 0 && r.frames[0].PC == s.Pc {
		r.frames[0].Rule = r.unwinder.ExactRule(r.frames[0].Code)
	}
	for _, f := range r.frames {
		if r.addFrame(f.PC) != nil {
			r.natives = append(r.natives, runtimes.Native{SP: f.SP, FP: f.FP, HasNoTable: f.HasNoTable})
		}
		if from.teach && f.Rule.Kind != unwind.RuleNone && !l.needsCopyAt(f) {
			r.install(f, s.Time())
		}
	}
	if s.Walk == bpf.SharedWalkWALK_RING_FULL && (end == unwind.StackNotCopied || end == unwind.UnknownRegister) {
		return ringFull
	}
	return marker(end)
}

// addLeaf appends the frame that a walk could not even step out of.
func (r *Resolver) addLeaf(pc uint64, atCall bool) {
	if atCall {
		pc--
	}
	r.addFrame(pc)
}

// addFrame appends the frame of pc, and returns its mapping.
func (r *Resolver) addFrame(pc uint64) *process.Mapping {
	m, object, address := r.space.locate(pc)
	switch {
	case m == nil:
	case object != nil:
		r.out = appendFrame(r.out, frame{inFile, object.ID, address})
	case m.HasFile():
		r.out = appendFrame(r.out, frame{kind: inUnreachableFile})
	default:
		r.out = appendFrame(r.out, frame{kind: inAnonymous, address: pc})
	}
	return m
}

// Forget drops what is cached of a file that is about to be closed.
func (r *Resolver) Forget(o *process.Object) {
	r.unwinder.Forget(o.ELF)
	delete(r.languages.builds, o)
}

// EndInterval drops leftovers, and adds the resolver's counts to h.
func (r *Resolver) EndInterval(now kernel.Time, h *profile.Health) {
	r.copies.expire(now.Add(-time.Second))
	r.waiter.Renew()
	clear(r.installed)
	clear(r.walked[:])
	r.space.process = nil
	r.languages.functions.sweep()
	h.CacheBytes["functions"] = r.languages.functions.used

	stats := r.unwinder.Stats()
	h.CacheBytes["unwind"] = stats.CacheBytes
	profile.AddCounts(h.RefusedFiles, stats.Refused)
	profile.AddCounts(h.Stacks, r.stacks)
	profile.AddCounts(h.CopiedStacks, r.copied)
	for end, count := range r.incomplete {
		h.IncompleteStacks[end.reason()] = count
	}
}
