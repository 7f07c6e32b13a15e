package heap

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/bpf"
	"github.com/ebpfprof/ebpfprof/internal/cputime"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/stack"
	"github.com/ebpfprof/ebpfprof/internal/uprobe"
	"github.com/ebpfprof/ebpfprof/internal/windows"
)

const (
	// windowCost is what a window is meant to cost a process per core that it uses.
	// Its length follows from that, up to maxWindow.
	windowCost = 3 * time.Millisecond
	maxWindow  = 200 * time.Millisecond
	// maxOverrun is how long probes stay on after a window, however busy the collector is.
	maxOverrun = 8 * time.Millisecond
	minGap     = 20 * time.Millisecond
	// budgetUsed leaves room for costs that go unseen, such as cold caches.
	budgetUsed = 0.6
	// Every refreshEvery-th window probes the functions that have not been seen in use too.
	refreshEvery = 16
	// Every paceEvery-th step measures the pacer, and three in four at first.
	paceEvery = 8
	// pacerFile is the pacer's bit in the slot's Enabled.
	pacerFile = maxFiles
	// detachFactor times the CPU time of attaching is about that of the detaching,
	// which other threads do.
	detachFactor = 1
)

// sampler runs the windows of one session, in its goroutine.
type sampler struct {
	*session
	steps, windowsRun int
	// load is the share of a window's time that the probes take, and cores how many
	// the process uses.
	load, cores float64
	last        usage
	// hostCost is what the last step cost the collector.
	hostCost time.Duration
	// What the windows have shown since calm was last judged.
	watchedSince         kernel.Time
	watched, watchedCost time.Duration
	// allowed is the budget in seconds per second.
	allowed float64
	// debt is what full tracing cost before it was stopped. Windows come half as often until it is paid.
	debt time.Duration

	// finish takes the probes of a run off. overrun is set if the watchdog did first.
	finish  func()
	overrun atomic.Bool

	pacer struct {
		call   stack.Call
		object *process.Object
		probe  probeSite
	}
}

func newSampler(s *session, debt time.Duration) *sampler {
	w := &sampler{session: s, load: 1, cores: 1, debt: debt, last: s.usage(), allowed: max(idleShare, s.probe.config.MaxOverhead)}
	w.watchedSince = w.last.at
	s.probe.env.Do(func() {
		if s.isWanted() && s.books != nil {
			s.books.startWindows(s.slot, w.last.cpu, slices.ContainsFunc(s.plans, w.isGlibcInUse))
		}
	})
	return w
}

func (w *sampler) isGlibcInUse(pl *plan) bool {
	return pl.isGlibc && w.slot.UsedFiles == 1<<slices.Index(w.plans, pl)
}

// withBook calls f under the event lock, unless the session has ended.
func (w *sampler) withBook(f func(*windows.Book)) {
	w.probe.env.Do(func() {
		if w.isWanted() && w.books != nil && w.books.windows != nil {
			f(w.books.windows.Book)
		}
	})
}

// isCalm reports whether full tracing would have cost half the budget or less.
func (w *sampler) isCalm() bool {
	now := kernel.Now()
	if now.Sub(w.watchedSince) < w.calm || w.watched < maxWindow {
		return false
	}
	calm := float64(w.watchedCost) <= w.allowed/2*float64(w.watched)
	w.watchedSince, w.watched, w.watchedCost = now, 0, 0
	return calm
}

// step runs one window or one measurement of the pacer, and returns how long the
// process must then be left alone.
func (w *sampler) step() time.Duration {
	if turn := w.probe.windowBudget.reserve(w.hostCost); !w.pause(turn.Delay(), nil) {
		return maxWindow
	}
	before := w.usage()
	reserved, length := w.hostCost, time.Duration(0)
	w.hostCost = 0
	w.hostCost += cputime.Of(func() {
		w.checkSurvivors()
		wanted, paced := w.preparePacer()
		if w.steps++; paced && (w.steps%paceEvery == 0 || wanted && w.steps%4 != 1) {
			w.pace()
		} else {
			length = w.window(paced)
		}
	})
	w.probe.windowBudget.reserve(w.hostCost - reserved)
	w.hostCost = max(w.hostCost, reserved/2)

	now := w.usage()
	if elapsed := now.at.Sub(w.last.at); elapsed > maxWindow {
		w.allowed = float64(now.earned(w.last, w.probe.config.MaxOverhead)) / float64(elapsed)
		w.cores = float64(now.cpu-w.last.cpu) / float64(elapsed)
		w.last = now
	}
	spent := now.spent - before.spent
	repaid := min(w.debt, spent)
	w.debt -= repaid
	restraint := 1.0
	w.withBook(func(b *windows.Book) { restraint = b.Restraint() })
	charged := max(float64(spent+repaid), restraint*float64(spent))
	// The gap is random, so that it cannot fall in step with the program.
	gap := charged / (budgetUsed * w.allowed) * (0.5 + rand.Float64())
	return max(time.Duration(gap)-now.at.Sub(before.at), minGap, length)
}

func (w *sampler) cost() time.Duration { return time.Duration(float64(windowCost) * max(1, w.cores)) }

// run attaches probes, and lets them count for the given time or up to the given
// cost. They stay attached until finish, but record no more allocations.
func (w *sampler) run(attach func() ([]link.Link, error), length, maxCost time.Duration) (windows.Period, bool) {
	began := kernel.Now()
	w.finish = w.detach
	var err error
	w.hostCost += detachFactor * cputime.Of(func() { w.links, err = attach() })
	if err != nil {
		w.fail("attach_error", err)
		return windows.Period{}, false
	}
	received(w.alarm) // One from the last run would end this one.
	// The first probes were trapping meanwhile, without being charged.
	atomic.AddUint64(&w.slot.SpentNs, uint64(min(w.load, w.cores)*float64(kernel.Now().Sub(began))))

	from, hits := w.usage(), atomic.LoadUint64(&w.slot.PacerHits)
	w.allow(from, maxCost)
	w.probe.programs.table.renew(w.slot)
	w.slot.setMode(bpf.HeapHeapModeMODE_WINDOW)
	atomic.StoreUint64(&w.slot.Enabled, math.MaxUint64)
	goesOn := w.pause(length, w.alarm)
	w.overrun.Store(false)
	detach := sync.OnceFunc(w.detach)
	watchdog := time.AfterFunc(maxOverrun, func() {
		w.overrun.Store(true)
		detach()
	})
	w.finish = func() {
		watchdog.Stop()
		detach()
	}
	// The process is slowed until the window's events are handled, so catch up while they still count.
	w.probe.env.Do(func() {})
	w.slot.setMode(bpf.HeapHeapModeMODE_WINDOW_FREES)
	atomic.StoreUint64(&w.slot.AllowanceNs, 0)
	to := w.usage()
	return windows.Period{
		Began:     from.at,
		Length:    to.at.Sub(from.at),
		CPU:       to.cpu - from.cpu,
		Spent:     to.spent - from.spent,
		PacerHits: atomic.LoadUint64(&w.slot.PacerHits) - hits,
	}, goesOn
}

// window returns its length.
func (w *sampler) window(withPacer bool) time.Duration {
	files, functions := atomic.LoadUint64(&w.slot.UsedFiles), atomic.LoadUint64(&w.slot.UsedFunctions)
	if w.windowsRun++; w.windowsRun%refreshEvery == 0 {
		files, functions = allFunctions, allFunctions
	}
	attach := func() (links []link.Link, err error) {
		if withPacer {
			links, err = w.attachPacer()
		}
		for file, pl := range w.plans {
			if files>>file&1 != 0 && err == nil {
				var more []link.Link
				more, err = w.probe.programs.attach(w.target, pl.object, pl.blockProbes(functions), w.slot.index, uint8(file))
				links = append(links, more...)
			}
		}
		return links, err
	}
	lost := atomic.LoadUint64(&w.slot.LostEvents)
	period, ok := w.run(attach, min(time.Duration(float64(w.cost())/w.load), maxWindow), 3*w.cost()/2)
	if !ok {
		w.finish()
		return maxWindow
	}

	var survivors []windows.Reading
	w.withBook(func(b *windows.Book) { survivors = b.Survivors(period) })
	w.read(survivors)
	// The frees up to here are in the ring, and are all that the fingerprints need.
	whole := atomic.LoadUint64(&w.slot.LostEvents) == lost && !w.overrun.Load()
	var detached sync.WaitGroup
	detached.Go(w.finish)
	w.withBook(func(b *windows.Book) { b.Close(period, survivors, whole) })
	if c := w.probe.config.ShortLived; c != nil && !c.ByFreeStack && w.pause(min(c.MaxLifetime, maxWindow), nil) {
		w.check(false, true)
	}
	detached.Wait()

	w.watched, w.watchedCost = w.watched+period.Length, w.watchedCost+period.Spent
	w.load = max((w.load+float64(period.Spent)/float64(period.Length))/2, float64(windowCost)/float64(maxWindow))
	return period.Length
}

func (w *sampler) pace() {
	period, ok := w.run(w.attachPacer, maxWindow, w.cost()/2)
	w.finish()
	if ok {
		w.withBook(func(b *windows.Book) { b.AddPace(period) })
	}
}

func (w *sampler) attachPacer() ([]link.Link, error) {
	return w.probe.programs.attach(w.target, w.pacer.object, []probeSite{w.pacer.probe}, w.slot.index, pacerFile)
}

// preparePacer finds the instruction of the call that the book wants counted.
func (w *sampler) preparePacer() (wanted, ok bool) {
	var call stack.Call
	var object *process.Object
	w.withBook(func(b *windows.Book) {
		if call, wanted, ok = b.Pacer(); !ok {
			return
		}
		for o := range w.process.Objects() {
			if o.ID == call.Object {
				object = o
			}
		}
	})
	if !ok || object != nil && call == w.pacer.call {
		return wanted, ok
	}
	var shadowed bool
	w.probe.env.Do(func() { shadowed = w.process.MayHaveShadowStack() })
	if object != nil && !shadowed {
		// Only an instruction that decoding has shown to be a call is ever probed.
		point, err := uprobe.NewCode(object.ELF).CallBefore(call.Address + 1)
		if err == nil {
			w.pacer.probe, err = newProbeSite(object.ELF, point, bpf.HeapSite{Shape: bpf.HeapShapeSHAPE_PACER})
		}
		if err == nil {
			w.pacer.call, w.pacer.object = call, object
			return wanted, true
		}
	}
	w.withBook((*windows.Book).RejectPacer)
	return false, false
}

// checkSurvivors reads the blocks of the last window, and now and then all.
func (w *sampler) checkSurvivors() {
	all := false
	w.withBook(func(*windows.Book) { all = w.books.windows.checkIsDue() })
	w.check(all, false)
}

func (w *sampler) check(all, young bool) {
	var readings []windows.Reading
	w.withBook(func(b *windows.Book) { readings = b.ToCheck(all) })
	began := kernel.Now()
	w.read(readings)
	w.withBook(func(b *windows.Book) {
		// What was read of a process that is ending says nothing of its blocks.
		if !w.process.IsCurrent() || process.CPUTime(w.target.PID) == 0 {
			return
		}
		if b.Check(readings, began, young); all {
			w.books.windows.checked(began)
		}
	})
}

func (w *sampler) read(readings []windows.Reading) {
	addresses, buffers := make([]uint64, len(readings)), make([][]byte, len(readings))
	for i := range readings {
		addresses[i], buffers[i] = readings[i].Address, readings[i].Bytes
	}
	for i, ok := range process.ReadScattered(w.target.Thread, addresses, buffers) {
		readings[i].OK = ok
	}
}
