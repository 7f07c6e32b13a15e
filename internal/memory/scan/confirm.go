package scan

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/room"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
)

// A pointer that moves from where a pass has yet to come to where it has been is missed. So the suspects get
// further passes, until there have been passFactor times as many as it took to clear the last.
const (
	leastPasses, passFactor, maxPasses = 2, 3, 60
	// Within cheapTime there are cheapPasses at least, for the one pointer that moves in a process that is otherwise calm.
	cheapPasses, cheapTime = 10, 500 * time.Millisecond
	// pause gives a thread that has been preempted time to go on.
	pause = 10 * time.Millisecond
	// Passes go on for leastTime, or timeFactor times as long as the scan has taken so far.
	leastTime, timeFactor = 5 * time.Second, 4
	// If that was not enough, the suspects that are left are lost only if the last third of the passes has cleared under one in fewCleared.
	fewCleared = 1000
	// Old pointers that are partly overwritten lead into the middle of lost blocks, and each pass meets new ones. So
	// it is no sign that pointers move if such pointers clear one suspect in byChance.
	byChance = 250
)

// trial is the passes over the suspects.
type trial struct {
	*scan
	left  int
	stack *room.Array[uint32]
	// cleared has, for each pass, how many suspects it has cleared.
	cleared []int
	// inexactly counts those of the current pass that were cleared by a pointer to their middle.
	inexactly int
}

// confirm leaves isSuspect on the blocks that are lost. It reports whether pointers have been found that the graph did not have.
func (s *scan) confirm(unreached int, took time.Duration) (hasNewPointers bool) {
	t := &trial{scan: s, left: unreached, stack: room.NewArray[uint32](s.room)}
	defer t.stack.Release()
	blocks := s.table.blocks.Items
	for i, b := range blocks {
		if b.class != 0 && b.flags&isReached == 0 {
			blocks[i].flags |= isSuspect
		}
	}
	for i, b := range blocks {
		if b.flags&isDoubtful != 0 {
			t.clear(uint32(i))
		}
	}
	if !t.areTooFew() {
		why := t.run(max(leastTime, timeFactor*took))
		if s.result.KnowsLost = why == "" || t.left == 0; !s.result.KnowsLost {
			s.result.Notes = append(s.result.Notes, "Nothing is called lost, because "+why+". Blocks to which no pointer was found are unknown.")
		}
	}
	for i := 0; i < len(blocks) && !s.result.KnowsLost; i++ {
		blocks[i].flags &^= isSuspect
	}
	return len(t.cleared) > 0 && t.left < unreached
}

// areTooFew reports suspects that are not worth passes of their own. Python's objects come and go so fast that a running process always has some.
func (t *trial) areTooFew() bool {
	const leastBytes = 512 << 10
	if !t.Repeated || t.python == nil || t.result.WasStill {
		return false
	}
	var bytes uint64
	for i := range t.table.blocks.Len() {
		if t.isSuspect(i) {
			bytes += t.sizeOf(i)
		}
	}
	return bytes < leastBytes
}

// run returns why the suspects that are left cannot be called lost, or "".
func (t *trial) run(patience time.Duration) (why string) {
	const maxUnread = 3
	began, wanted, unread := time.Now(), leastPasses, 0
	for !t.result.WasStill && t.left > 0 && unread < maxUnread {
		passes, took := len(t.cleared), time.Since(began)
		if passes >= wanted && (passes >= cheapPasses || took > cheapTime) {
			return ""
		}
		if passes >= maxPasses || passes >= passFactor && took > patience {
			return t.whyUnsettled()
		}
		time.Sleep(pause)
		before := t.left
		t.inexactly = 0
		t.onePass()
		// A page that is being moved cannot be read for a moment.
		if t.memory.Unread > 0 {
			unread++
			continue
		}
		if t.inexactly <= t.left/byChance {
			before -= t.inexactly
		}
		t.cleared = append(t.cleared, before-t.left)
		if t.left < before {
			wanted = passFactor * len(t.cleared)
		}
	}
	if t.memory.Unread > 0 {
		return fmt.Sprintf("%s of its memory is swapped out or could not be read, and may hold pointers", humanize.IBytes(t.memory.Unread))
	}
	return ""
}

func (t *trial) whyUnsettled() string {
	lately := 0
	for _, count := range t.cleared[len(t.cleared)*2/3:] {
		lately += count
	}
	if lately*fewCleared < t.left || len(t.cleared) >= maxPasses && lately < len(t.cleared)/3 {
		return ""
	}
	return fmt.Sprintf("its pointers move so much that %d passes were still finding more", t.result.Passes)
}

func (t *trial) isSuspect(index uint32) bool { return t.table.blocks.Items[index].flags&isSuspect != 0 }

// suspectOf returns the suspect that a piece is, or 0.
func (t *trial) suspectOf(p walk.Piece) uint32 {
	if p.Kind <= walk.Doubtful && t.table.mayBeWanted(p.Start) {
		if index := t.indexOf(p.Span); t.isSuspect(index) {
			return index
		}
	}
	return 0
}

// clear frees a suspect of suspicion, and all that it leads to.
func (t *trial) clear(index uint32) {
	push := func(e edge) {
		if t.isSuspect(e.to) {
			t.table.blocks.Items[e.to].flags &^= isSuspect
			t.left--
			t.stack.Append(e.to)
		}
	}
	for push(edge{to: index}); len(t.stack.Items) > 0; {
		last := t.stack.Items[len(t.stack.Items)-1]
		t.stack.Items = t.stack.Items[:len(t.stack.Items)-1]
		t.graph.eachEdge(last, push)
	}
}

// clearBy is clear for a pointer.
func (t *trial) clearBy(pointer target) {
	before := t.left
	t.clear(pointer.index)
	if !pointer.isExact {
		t.inexactly += before - t.left
	}
}

// onePass clears the suspects that something else points to, and those that have changed or gone.
func (t *trial) onePass() {
	t.table.noteSuspects()
	blocks := t.table.blocks.Items
	var piece walk.Piece
	fromPiece := func(at uint64, to target, _ []uint64) {
		if !t.isSuspect(to.index) {
			return
		}
		if from := t.indexOf(piece.Span); from != 0 && piece.Kind <= walk.Doubtful && blocks[from].flags&isReached != 0 {
			t.graph.addLater(from, edge{to.index, uint8(min((at-piece.Start)/8, farWord)), to.isDisguised})
		} else {
			t.roots.addFromPiece(piece.Kind, to)
		}
		t.clearBy(to)
	}
	fromRoot := func(at uint64, to target, _ []uint64) {
		if t.isSuspect(to.index) {
			t.roots.addAt(at, to)
			t.clearBy(to)
		}
	}
	t.pass(fmt.Sprintf("Checking %s suspects, pass %d", humanize.Comma(int64(t.left)), len(t.cleared)+1), func(p walk.Piece) {
		if index := t.suspectOf(p); index != 0 {
			if t.eachPointerIn(p, func(uint64, target, []uint64) {}) == t.graph.hashes.Items[index] {
				blocks[index].flags |= isSeen
				return
			}
			t.clear(index)
		}
		piece = p
		t.eachPointerIn(p, fromPiece)
	}, func(s Span) { t.eachPointer(s, fromRoot) })

	t.eachOutsideMemory(t.fromKernel)
	t.readThreads()
	t.eachOutsideMemory(t.fromKernel)
	for i := range blocks {
		if blocks[i].flags&(isSeen|isSuspect) == isSuspect {
			t.clear(uint32(i))
		}
		blocks[i].flags &^= isSeen
	}
}

func (t *trial) fromKernel(thread *image.Thread, word uint64) {
	if to, ok := t.table.decode(word); ok && t.isSuspect(to.index) {
		t.roots.addFromKernel(thread, word)
		t.clearBy(to)
	}
}
