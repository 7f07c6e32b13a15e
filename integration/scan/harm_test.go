package scan_test

import (
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/image"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// The family shares 8 MB, and has 64 MiB that it has never touched.
func TestAScanAddsNothingToTheMemoryOfAForkedFamily(t *testing.T) {
	parent := workload.Start(t, "lost-glibc", "family")
	family := []int{parent.PID, int(parent.StepInts()[0])}
	// The shares of the C library's pages follow the other processes of the host, so only private and dirty ones count.
	use := func() (figures []uint64) {
		for _, pid := range family {
			p, err := procfs.NewProc(pid)
			require.NoError(t, err)
			rollup, err := p.ProcSMapsRollup()
			require.NoError(t, err)
			figures = append(figures, rollup.Rss, rollup.PrivateDirty, rollup.SharedDirty)
		}
		return figures
	}
	for _, pid := range family {
		stop(t, pid)
	}
	defer func() { _ = unix.Kill(family[1], unix.SIGKILL) }()
	before, inspector := use(), rig.NewInspector(t)
	for _, pid := range family {
		assert.Equal(t, 20000, byType(inspector.Scan(pid), scan.Held, "")["392-byte block"])
	}
	assert.Equal(t, before, use())
}

func TestAProcessThatEndsDuringItsScanGivesNoResult(t *testing.T) {
	program, inspector := finished(t, "lost-glibc", "states"), rig.NewInspector(t)
	inspector.Progress = func(step string, _ float64) {
		if step == "Following pointers" && unix.Kill(program.PID, unix.SIGKILL) == nil {
			require.Eventually(t, func() bool {
				p, _ := procfs.NewProc(program.PID)
				stat, err := p.Stat()
				return err != nil || stat.State == "Z"
			}, rig.Patience, time.Millisecond)
		}
	}
	_, err := inspector.Try(program.PID)
	assert.ErrorIs(t, err, image.ErrGone)
}
