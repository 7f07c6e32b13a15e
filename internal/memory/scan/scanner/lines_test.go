package scanner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/stack"
)

const audit, batch = 0x1000, 0x2000

var addsToAudit, addsToBatch = stack.Of(stack.Call{Address: 1}), stack.Of(stack.Call{Address: 2})

// scanLists returns the line of a group of two lists, after a scan that finds them so long.
func scanLists(l *lines, seen map[uint64]stack.Stack, auditLength, batchLength uint64) stack.Stack {
	sightings := l.take()
	for address, s := range seen {
		sightings[address] = sighting{bpf.SharedContainer{Address: address, Length: 1024}, s}
	}
	r := &scan.Result{Groups: []scan.Group{{Type: "list", Blocks: 2}}, Containers: map[uint64]scan.Container{}}
	for address := range sightings {
		r.Containers[address] = scan.Container{Length: map[uint64]uint64{audit: auditLength, batch: batchLength}[address]}
	}
	l.confirm(sightings, nil, r)
	return l.of(new(partOf(r, &r.Groups[0])), func(string) bool { return true })
}

func TestAListThatIsEmptiedGivesNoLine(t *testing.T) {
	var l lines
	scanLists(&l, map[uint64]stack.Stack{batch: addsToBatch}, 500, 4000)
	assert.Empty(t, scanLists(&l, nil, 600, 100))
	assert.Empty(t, scanLists(&l, map[uint64]stack.Stack{batch: addsToBatch}, 700, 5000))
	assert.Equal(t, addsToAudit, scanLists(&l, map[uint64]stack.Stack{audit: addsToAudit}, 2000, 6000))
}

func TestTwoListsOfOneNameWithTwoLinesGiveNone(t *testing.T) {
	var l lines
	assert.Empty(t, scanLists(&l, map[uint64]stack.Stack{audit: addsToAudit, batch: addsToBatch}, 2000, 2000))
	assert.Equal(t, addsToAudit, scanLists(&l, nil, 3000, 0))
}

func TestOneLineMayAddToSeveralLists(t *testing.T) {
	assert.Equal(t, addsToAudit, scanLists(&lines{}, map[uint64]stack.Stack{audit: addsToAudit, batch: addsToAudit}, 2000, 2000))
}
