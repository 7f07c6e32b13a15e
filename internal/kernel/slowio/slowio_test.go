package slowio

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func answer() (int, error) { return 42, nil }

func TestAHungSourceTakesFewWorkersAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, gate := Source{Device: 1}, make(chan struct{})
		var begun, discarded, released atomic.Int32
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				_, err := Call(hung, func() (int, error) {
					begun.Add(1)
					<-gate
					return answer()
				}, func(int) { discarded.Add(1) })
				assert.ErrorIs(t, err, ErrTimeout)
			})
		}
		callers.Wait()

		before := time.Now()
		_, err := Call(hung, answer, nil)
		require.ErrorIs(t, err, ErrTimeout)
		require.ErrorIs(t, hung.Release(func() error {
			released.Add(1)
			return nil
		}), ErrTimeout)
		value, err := Call(Source{Device: 2}, answer, nil)
		require.NoError(t, err)
		require.Equal(t, 42, value)
		require.Equal(t, before, time.Now(), "none of these waits")

		close(gate)
		synctest.Wait()
		require.Equal(t, []int32{maxWorkersPerSource, maxWorkersPerSource, 1}, []int32{begun.Load(), discarded.Load(), released.Load()})
		_, err = Call(hung, answer, nil)
		require.NoError(t, err)
	})
}

func TestWorkersAreBoundedOverAllSources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := make(chan struct{})
		var begun atomic.Int32
		for thread := range 2 * maxWorkers {
			_, err := Call(Source{Thread: thread}, func() (int, error) {
				begun.Add(1)
				<-gate
				return answer()
			}, nil)
			require.ErrorIs(t, err, ErrTimeout)
		}
		close(gate)
		synctest.Wait()
		require.EqualValues(t, maxWorkers, begun.Load())
	})
}

func TestABlockingWaiterGivesUpOnlyOnTheSourceThatHasHadItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, slow, reads := Blocking(time.Second), Source{Device: 1}, 0
		read := func() error {
			reads++
			time.Sleep(100 * time.Millisecond)
			return nil
		}
		for range 50 {
			_ = w.Do(slow, read)
		}
		require.Equal(t, 10, reads)
		require.ErrorIs(t, w.Err(), ErrTimeout)

		w.Clear()
		require.Error(t, w.Do(Source{Device: 2}, func() error { return errors.ErrUnsupported }))
		require.NoError(t, w.Err(), "only timeouts are remembered")
		require.ErrorIs(t, w.Do(slow, read), ErrTimeout)
		w.Renew()
		require.NoError(t, w.Do(slow, read))
	})
}

func TestManyShortWaitsUseUpAnAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a Allowance
		read := func() (int, error) {
			time.Sleep(5 * time.Millisecond)
			return answer()
		}
		began := time.Now()
		for range 100 {
			Start(read).Await(&a)
		}
		waited := time.Since(began)
		time.Sleep(time.Second)
		require.InDelta(t, maxAllowance, waited, float64(maxAllowance/4))
		require.True(t, Start(read).Await(&a))
	})
}
