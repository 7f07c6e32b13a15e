//go:build !vm

package software_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// Before Go 1.21, the runtime changes stacks in functions that have no frame.
//
//test:slow
//test:timed
func TestStacksOfOtherGoReleasesAreWhole(t *testing.T) {
	releases := []string{"1.19"}
	if workload.WantsEveryGoRelease() {
		releases = workload.GoReleases()
	}
	for _, release := range releases {
		t.Run(release, func(t *testing.T) {
			pure, mixed := workload.Path(t, "gospin-"+release), workload.Start(t, "cgospin-"+release)
			r := sampleChildren(t, rig.ExactHeap, rig.Discovering)
			pid := complete(t, "\n", pure, "2s")
			mixed.Finish()
			all := r.Take()
			f := all.Of(pid)
			requireWhole(t, f, "samples", goEntries()...)
			assert.Positive(t, f.Under("samples", "runtime.mallocgc", "main.build", "runtime.goexit"))
			f = all.Of(mixed.PID)
			requireWhole(t, f, "samples", goEntries()...)
			assert.Positive(t, f.Under("samples", "main.goCallback", "c_work", "main.callC", "main.main"))
			assert.Equal(t, 4242, f.Under("inuse_space", "c_leaf", "c_work", "main.callC", "main.main"))
		})
	}
}
