package goheap

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func TestTheCodeLeadsToTheVariablesThatTheSymbolsName(t *testing.T) {
	for _, build := range []string{"plain", "arm64", "1.19-plain"} {
		checkAgainstDebugInformation(t, build)
	}
}

//test:slow
func TestTheLayoutOfEachReleaseIsThatOfItsDebugInformation(t *testing.T) {
	for _, release := range workload.GoReleases() {
		checkAgainstDebugInformation(t, release+"-plain")
		if workload.WantsEveryGoRelease() {
			checkAgainstDebugInformation(t, release+"-arm64")
		}
	}
	// Without inlining, other functions refer to the variables.
	checkAgainstDebugInformation(t, "1.19-debug")
	if workload.WantsEveryGoRelease() {
		checkAgainstDebugInformation(t, "debug")
	}
}

func checkAgainstDebugInformation(t *testing.T, build string) {
	path := workload.Path(t, "goheap-"+build)
	runtime, err := Inspect(elftest.Open(t, path))
	require.NoError(t, err, build)
	require.NoError(t, runtime.goroutinesErr, build)
	f, err := elf.NewFile(bytes.NewReader(elftest.Read(t, path)))
	require.NoError(t, err)
	symbols, err := f.Symbols()
	require.NoError(t, err)
	want := structures(t, f, "runtime.g", "runtime.gobuf", "runtime.memRecordCycle")
	for _, s := range symbols {
		want[s.Name] = s.Value
	}
	for name, got := range map[string]uint64{
		"runtime.mbuckets": runtime.buckets, "runtime.MemProfileRate": runtime.rate,
		"runtime.allglen": runtime.goroutineCount, "runtime.allgptr": runtime.goroutineList,
		"runtime.memRecordCycle": runtime.groupBytes,
		"runtime.g.atomicstatus": runtime.status, "runtime.g.goid": runtime.status + idAfterStatus,
		"runtime.g.gopc": runtime.creator, "runtime.g.startpc": runtime.creator + entryAfterCreator,
		"runtime.g.sched": 8*wordSelf - want["runtime.gobuf.g"],
	} {
		assert.Equal(t, want[name], got, "%s of %s", name, build)
	}
}

// structures returns the sizes of some, and the offsets of their fields.
func structures(t *testing.T, f *elf.File, names ...string) map[string]uint64 {
	data, err := f.DWARF()
	require.NoError(t, err)
	found := map[string]uint64{}
	for entries := data.Reader(); ; {
		entry, err := entries.Next()
		require.NoError(t, err)
		if entry == nil {
			return found
		}
		if name, _ := entry.Val(dwarf.AttrName).(string); entry.Tag == dwarf.TagStructType && slices.Contains(names, name) {
			described, err := data.Type(entry.Offset)
			require.NoError(t, err)
			structure, ok := described.(*dwarf.StructType)
			require.True(t, ok)
			found[name] = uint64(structure.ByteSize)
			for _, field := range structure.Field {
				found[name+"."+field.Name] = uint64(field.ByteOffset)
			}
		}
	}
}

func TestAnUnknownRuntimeIsRefused(t *testing.T) {
	image := elftest.Read(t, workload.Path(t, "goheap-plain"))
	for _, c := range [][2]string{{"go1.26", "go1.99"}, {"go1.26", "go1.18"}, {"runtime.mProf_FlushLocked", "runtime.mProf_AnotherName"}} {
		old, changed := c[0], c[1]
		f, err := elffile.FromBytes(bytes.ReplaceAll(image, []byte(old), []byte(changed)))
		require.NoError(t, err)
		_, err = Inspect(f)
		assert.ErrorIs(t, err, ErrUnknownLayout, old)
	}
}

// image is memory from address 0, where the head of the list is, and then the rate.
type image []byte

func (m image) Gather(p []byte, addresses ...uint64) error {
	size := uint64(len(p) / len(addresses))
	for i, address := range addresses {
		if address > uint64(len(m)) || size > uint64(len(m))-address {
			return io.ErrUnexpectedEOF
		}
		copy(p[uint64(i)*size:], m[address:][:size])
	}
	return nil
}

func words(values ...uint64) image {
	m, _ := binary.Append(nil, binary.LittleEndian, values)
	return m
}

func newReader() *Reader { return (&Runtime{rate: 8, layout: layout{groupBytes: 16}}).NewReader(0) }

// oneBucket has objects of 64 bytes and no stack, at address 16.
func oneBucket(next, kind uint64, counters ...uint64) image {
	return words(append([]uint64{16, 4096, 0, next, kind, 0, 64, 0}, counters...)...)
}

func TestInUseIsWhatTheCollectorHasPublished(t *testing.T) {
	r := newReader()
	p, err := r.Read(oneBucket(0, typeMemory, 0, 0, 0, 0, 0, 0, 4, 0))
	require.NoError(t, err)
	assert.Equal(t, &Profile{Rate: 4096, Buckets: []Bucket{{Size: 64, Allocated: 4, InUse: 4}}}, p)

	p, err = r.Read(oneBucket(0, typeMemory, 10, 3, 0, 0, 2, 5, 1, 0))
	require.NoError(t, err)
	assert.Equal(t, &Profile{Rate: 4096, Collected: true, Buckets: []Bucket{{Size: 64, Allocated: 13, Freed: 3, InUse: 7}}}, p)
	assert.InDelta(t, 1.58198, p.Scale(4096), 1e-5)
}

func TestARateThatIsYetToBeAssignedIsNotSamplingThatIsOff(t *testing.T) {
	r := (&Runtime{rate: 8, goroutineCount: 16, layout: layout{rateIsAssigned: true}}).NewReader(0)
	p, err := r.Read(words(0, 0, 1))
	require.NoError(t, err)
	assert.Empty(t, p.Buckets)
	_, err = r.Read(words(0, 0, 2))
	assert.ErrorIs(t, err, ErrSamplingOff)
}

func TestATableThatIsNoneIsAnError(t *testing.T) {
	zeroes := make([]uint64, 8)
	for _, c := range []struct {
		memory image
		want   error
	}{
		{words(0, 0), ErrSamplingOff},
		{oneBucket(16, typeMemory, zeroes...), ErrTooLarge},
		{oneBucket(0, 2, zeroes...), ErrUnknownLayout},
		{oneBucket(0, typeMemory, slices.Repeat([]uint64{1 << 63}, 8)...), ErrUnknownLayout},
		{oneBucket(1<<40, typeMemory, zeroes...), io.ErrUnexpectedEOF},
	} {
		_, err := newReader().Read(c.memory)
		assert.ErrorIs(t, err, c.want)
	}
}

func FuzzRead(f *testing.F) {
	runtime, err := Inspect(elftest.Open(f, workload.Path(f, "goheap-plain")))
	require.NoError(f, err)
	runtime.buckets, runtime.rate, runtime.groupBytes = 0, 8, 16
	seed := words(16, 4096, 0, 0, typeMemory, 0, 64, 2, 0x401020, 0x450000, 5, 1, 0, 0, 0, 0, 1, 0)
	f.Add([]byte(seed), []byte(seed))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := runtime.NewReader(0)
		for _, memory := range []image{first, second} {
			p, err := r.Read(memory)
			for i := 0; err == nil && i < len(p.Buckets); i++ {
				require.LessOrEqual(t, p.Buckets[i].InUse, p.Buckets[i].Allocated)
				require.GreaterOrEqual(t, p.Scale(p.Buckets[i].Size), 1.0)
				frames, _, _ := r.Stack(memory, i)
				require.LessOrEqual(t, len(frames), maxDepth)
			}
		}
	})
}
