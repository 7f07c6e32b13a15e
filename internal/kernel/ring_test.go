package kernel

import (
	"encoding/binary"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

// servedRing is an empty ring whose reader would sleep for an hour.
type servedRing struct {
	*Ring
	state  uint32
	drains atomic.Int64
}

func serveRing(t *testing.T, rest time.Duration) *servedRing {
	m, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: uint32(os.Getpagesize())})
	require.NoError(t, err)
	r := &servedRing{}
	r.Ring, err = OpenRing(m, &r.state)
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { r.Serve(rest, func() time.Duration { r.drains.Add(1); return time.Hour }) })
	t.Cleanup(func() {
		r.Stop()
		serving.Wait()
		r.Close()
		_ = m.Close()
	})
	r.await(t, bpf.SharedReaderStateREADER_ASLEEP)
	return r
}

func (r *servedRing) is(state bpf.SharedReaderState) bool {
	return atomic.LoadUint32(&r.state) == uint32(state)
}

func (r *servedRing) await(t *testing.T, state bpf.SharedReaderState) {
	require.Eventually(t, func() bool { return r.is(state) }, time.Minute, time.Millisecond)
}

func TestAWakeUpIsNotLostWhenAnotherCallerEmptiesTheRing(t *testing.T) {
	r := serveRing(t, 0)
	// This is what a writer leaves behind once its records have been taken.
	atomic.StoreUint32(&r.state, uint32(bpf.SharedReaderStateREADER_AWAKE))
	r.Drain(nil)
	r.await(t, bpf.SharedReaderStateREADER_ASLEEP)
}

func TestAReaderThatIsWokenTooOftenRests(t *testing.T) {
	r := serveRing(t, time.Hour)
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, r.Watch(fd))
	ring := func() {
		_, err := unix.Write(fd, binary.NativeEndian.AppendUint64(nil, 1))
		require.NoError(t, err)
		time.Sleep(100 * time.Microsecond)
	}
	for deadline := time.Now().Add(time.Minute); !r.is(bpf.SharedReaderStateREADER_RESTING); ring() {
		require.True(t, time.Now().Before(deadline))
	}
	require.Greater(t, r.drains.Load(), int64(wakeUpsAtOnce))

	// One wake-up may have been under way.
	before := r.drains.Load()
	for range 50 {
		ring()
	}
	require.LessOrEqual(t, r.drains.Load(), before+2)
}
