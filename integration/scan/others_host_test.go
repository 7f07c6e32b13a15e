//go:build !vm

package scan_test

import (
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

//test:slow
func TestOtherReleasesOfBothAllocatorsAreWalked(t *testing.T) {
	checkLedgers(t, "glibc-2.28", "glibc-2.39", "jemalloc-5.2.1")
}

func TestHoldersAreNamedFromClangsDWARF(t *testing.T) { checkHolders(t, "clang") }

func TestARustStaticIsNamed(t *testing.T) {
	r := rig.NewInspector(t).Scan(workload.Start(t, "holders-rust").PID)
	assert.Equal(t, 1000, byType(r, scan.Held, "holders::CACHE")["200-byte block"])
}

// Valgrind calls a block "possibly lost" if only its middle is pointed to, which is held here.
func TestStatesAgreeWithValgrinds(t *testing.T) {
	cmd := exec.Command("valgrind", workload.Path(t, "lost-glibc"), "states")
	cmd.Stdin = strings.NewReader("\n\n")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	theirs := map[string]int64{}
	for _, row := range regexp.MustCompile(`(\w+ \w+): [\d,]+ bytes in (\d+) blocks`).FindAllStringSubmatch(string(output), -1) {
		theirs[row[1]], _ = strconv.ParseInt(row[2], 10, 64)
	}

	r := rig.NewInspector(t).Scan(finished(t, "lost-glibc", "states").PID)
	lost, _ := r.Sum(scan.Lost)
	assert.Equal(t, theirs["definitely lost"]+theirs["indirectly lost"], lost)
	assert.EqualValues(t, theirs["possibly lost"], byType(r, scan.Held, "interior")["584-byte block"])
	reachable := byType(r, scan.Held, "reachable")
	assert.EqualValues(t, theirs["still reachable"], reachable["392-byte block"]+reachable["456-byte block"])
}
