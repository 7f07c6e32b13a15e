package scan_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

//test:arm64
func TestLostBlocksAreThoseThatNothingPointsTo(t *testing.T) {
	for _, variant := range []string{"glibc", "static"} {
		t.Run(variant, func(t *testing.T) {
			r := rig.NewInspector(t).Scan(finished(t, "lost-"+variant, "states").PID)
			assert.Equal(t, map[string]int{
				"104-byte block": 100, "136-byte block": 100, "168-byte block": 100, "200-byte block": 200, "264-byte block": 100,
				"block of 1 MiB to 2 MiB": 1, "328-byte block": 1,
			}, byType(r, scan.Lost, ""))
			assert.Equal(t, map[string]int{"392-byte block": 100, "456-byte block": 100}, byType(r, scan.Held, "reachable"))
			assert.Equal(t, map[string]int{"584-byte block": 100}, byType(r, scan.Held, "interior"))
		})
	}
}

//test:arm64
func TestPointersThatAreDisguisedOrOutsideTheHeapKeepTheirBlocks(t *testing.T) {
	r := rig.NewInspector(t).Scan(finished(t, "lost-glibc", "hidden").PID)
	assert.True(t, r.KnowsLost)
	assert.Empty(t, byType(r, scan.Lost, ""))
	assert.Equal(t, map[string]int{"136-byte block": 100, "168-byte block": 100}, byType(r, scan.Held, "disguised"))
	assert.Equal(t, 100, byType(r, scan.Held, "[an anonymous mapping]")["200-byte block"])
	assert.Equal(t, 100, byType(r, scan.Held, "[shared memory]")["264-byte block"])
	assert.Equal(t, 1, byType(r, scan.Held, "")["104-byte block"], "only an epoll set has it")
}

//test:arm64
func TestABlockThatOnlyARegisterPointsToIsHeld(t *testing.T) {
	r := rig.NewInspector(t).Scan(finished(t, "lost-glibc", "in_register").PID)
	assert.True(t, r.KnowsLost)
	assert.Empty(t, byType(r, scan.Lost, ""))
	assert.Equal(t, 1, byType(r, scan.Held, "[registers of thread lost-glibc]")["584-byte block"])
}
