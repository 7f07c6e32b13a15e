package goheap

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

const statusWaiting = 4

// scheduler makes the memory of a runtime with the length of its list at 0, and the list's address at 8.
type scheduler struct {
	*Runtime
	// first and second are go statements, and entry is a function.
	first, second, entry uint64
}

func newScheduler(t testing.TB) scheduler {
	runtime, err := Inspect(elftest.Open(t, workload.Path(t, "goheap-plain")))
	require.NoError(t, err)
	runtime.goroutineCount, runtime.goroutineList = 0, 8
	main, ok := runtime.functions.Lookup("main.main")
	require.True(t, ok)
	return scheduler{runtime, main.Entry + 8, main.Entry + 16, main.Entry}
}

type fakeG struct{ status, id, creator, entry, stackBytes uint64 }

func (s scheduler) memory(gs ...fakeG) image {
	const gWords = 48
	values := append([]uint64{uint64(len(gs)), 16}, make([]uint64, len(gs))...)
	for i, g := range gs {
		values[2+i] = 8 * uint64(len(values))
		record := make([]uint64, gWords)
		record[wordStackLow], record[wordStackHigh], record[wordSelf] = 1<<20, 1<<20+g.stackBytes, values[2+i]
		record[s.status/8], record[(s.status+idAfterStatus)/8] = g.status, g.id
		record[s.creator/8], record[(s.creator+entryAfterCreator)/8] = g.creator, g.entry
		values = append(values, record...)
	}
	return words(values...)
}

func TestLiveGoroutinesAreAddedUpByTheirGoStatement(t *testing.T) {
	s := newScheduler(t)
	gs := []fakeG{
		{statusWaiting, 1, s.first, s.entry, 2048},
		{statusWaiting | statusScanned, 2, s.first, s.entry, 8192},
		{statusDead, 3, s.first, s.entry, 2048},
		{statusWaiting, 4, s.second, s.entry, 4096},
		{statusWaiting, 5, 0, 0, 4096},
	}
	r := s.NewReader(0)
	got, err := r.Goroutines(s.memory(gs...))
	require.NoError(t, err)
	assert.Equal(t, map[uint64]Goroutines{s.first: {Count: 2, StackBytes: 10240}, s.second: {Count: 1, StackBytes: 4096}}, got)

	gs[3].id = 6
	got, err = r.Goroutines(s.memory(gs...))
	require.NoError(t, err)
	assert.Zero(t, got[s.first].Turnover)
	assert.Equal(t, Goroutines{Count: 1, StackBytes: 4096, Turnover: 4096 * 4096}, got[s.second])
}

func TestALongListIsSampledFairlyEvenIfStatementsTakeTurns(t *testing.T) {
	s := newScheduler(t)
	gs := make([]fakeG, 100_000)
	for i := range gs {
		gs[i] = fakeG{statusWaiting, uint64(i), s.first, s.entry, 2048}
		if i%4 == 0 {
			gs[i].creator = s.second
		}
	}
	r := s.NewReader(0)
	got, err := r.Goroutines(s.memory(gs...))
	require.NoError(t, err)
	assert.LessOrEqual(t, len(r.goroutines), maxSampled)
	assert.InEpsilon(t, 75_000, got[s.first].Count, 0.05)
	assert.InEpsilon(t, 25_000*2048, got[s.second].StackBytes, 0.05)
}

func TestGoroutinesOfAnotherLayoutAreRefused(t *testing.T) {
	s := newScheduler(t)
	for name, memory := range map[string]image{
		"a length that is none":        words(maxGoroutines+1, 16),
		"a state that is none":         s.memory(fakeG{99, 1, s.first, s.entry, 2048}),
		"a creator outside the code":   s.memory(fakeG{statusWaiting, 1, 7, s.entry, 2048}),
		"an entry within its function": s.memory(fakeG{statusWaiting, 1, s.first, s.second, 2048}),
	} {
		_, err := s.NewReader(0).Goroutines(memory)
		assert.ErrorIs(t, err, ErrUnknownLayout, name)
	}
}

func FuzzGoroutines(f *testing.F) {
	s := newScheduler(f)
	seed := s.memory(fakeG{statusWaiting, 1, s.first, s.entry, 2048})
	f.Add([]byte(seed), []byte(seed))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := s.NewReader(0)
		for _, memory := range []image{first, second} {
			sums, _ := r.Goroutines(memory)
			require.LessOrEqual(t, len(sums), maxStatements)
			for _, sum := range sums {
				require.LessOrEqual(t, sum.StackBytes, sum.Count*maxStackBytes)
			}
		}
	})
}
