package process

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func privateBytes(t *testing.T, pid int) uint64 {
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	rollup, err := p.ProcSMapsRollup()
	require.NoError(t, err)
	return rollup.PrivateDirty
}

func TestReadingAForkedChildCostsItsFamilyNoMemory(t *testing.T) {
	const pages = 1500
	parent := workload.Start(t, "family", "shares", pages)
	told := parent.StepInts()
	defer parent.Finish()
	child, addresses, want := int(told[0]), make([]uint64, pages), []byte(nil)
	for i := range addresses {
		addresses[i] = uint64(told[1]) + uint64(i*os.Getpagesize())
		want = binary.NativeEndian.AppendUint64(want, uint64(i))
	}
	before := privateBytes(t, parent.PID) + privateBytes(t, child)

	for name, read := range map[string]func(into []byte){
		"ReadMemory": func(into []byte) {
			for i, address := range addresses {
				word, err := ReadMemory(child, address, 8)
				require.NoError(t, err)
				copy(into[8*i:], word)
			}
		},
		"ReadScattered": func(into []byte) {
			ok := ReadScattered(child, append(addresses, 8), append(slices.Collect(slices.Chunk(into, 8)), make([]byte, 8)))
			require.Equal(t, append(slices.Repeat([]bool{true}, pages), false), ok)
		},
		"Gather": func(into []byte) {
			memory, err := OpenMemory(child)
			require.NoError(t, err)
			defer memory.Close()
			require.NoError(t, memory.Gather(into, addresses...))
		},
	} {
		got := make([]byte, len(want))
		read(got)
		require.Equal(t, want, got, name)
		require.Equal(t, before, privateBytes(t, parent.PID)+privateBytes(t, child), name)
	}
}
