package uprobe

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
)

// slowLink waits in Close, as a real one does for a grace period.
type slowLink struct {
	link.Link
	closing *atomic.Int64
	grace   <-chan struct{}
}

func (l slowLink) Close() error {
	l.closing.Add(1)
	<-l.grace
	return nil
}

func TestLinksAreClosedInParallelUpToABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closing atomic.Int64
		var detached atomic.Bool
		grace := make(chan struct{})
		links := make([]link.Link, parallelCloses+10)
		for i := range links {
			links[i] = slowLink{closing: &closing, grace: grace}
		}
		go func() {
			NewAttacher(kernel.Features{}, 0).Detach(links)
			detached.Store(true)
		}()
		synctest.Wait()
		assert.EqualValues(t, parallelCloses, closing.Load())

		for range len(links) - 1 {
			grace <- struct{}{}
		}
		synctest.Wait()
		assert.False(t, detached.Load(), "one link is still attached")
		close(grace)
		synctest.Wait()
		assert.True(t, detached.Load())
	})
}
