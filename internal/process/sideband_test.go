package process

import (
	"encoding/binary"
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// bufferOfForks returns one CPU's, with a new process at each time.
func bufferOfForks(times ...uint64) []byte {
	const recordBytes = 40
	buffer := make([]byte, os.Getpagesize()+sidebandBytes)
	for i, time := range times {
		record := buffer[os.Getpagesize()+i*recordBytes:]
		binary.NativeEndian.PutUint32(record, unix.PERF_RECORD_FORK)
		record[6], record[8], record[16] = recordBytes, 7, 7
		binary.NativeEndian.PutUint64(record[recordBytes-8:], time)
	}
	(*unix.PerfEventMmapPage)(unsafe.Pointer(&buffer[0])).Data_head = uint64(len(times) * recordBytes)
	return buffer
}

func TestTheChangesOfAllCPUsComeInOrder(t *testing.T) {
	s := &sideband{lastReplacement: map[uint32]kernel.Time{}}
	for _, times := range [][]uint64{{2, 5, 8}, {6, 4, 9}, {1}, {}} {
		s.readBuffer(bufferOfForks(times...))
	}
	var times []kernel.Time
	for _, c := range s.queue {
		times = append(times, c.time)
	}
	assert.Equal(t, []kernel.Time{1, 2, 4, 5, 6, 8, 9}, times)
}

func TestChangesThatPileUpAreLostAndCounted(t *testing.T) {
	const atOnce = 1024
	s := &sideband{lastReplacement: map[uint32]kernel.Time{}}
	for i := range uint64(maxChanges/atOnce + 1) {
		s.readBuffer(bufferOfForks(slices.Repeat([]uint64{i}, atOnce)...))
	}
	assert.Len(t, s.queue, maxChanges)
	assert.EqualValues(t, atOnce, s.gaps)
}
