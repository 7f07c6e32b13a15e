//go:build !vm

package scan_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func gcore(t *testing.T, pid int) []byte {
	prefix := filepath.Join(t.TempDir(), "core")
	output, err := exec.Command("gcore", "-o", prefix, strconv.Itoa(pid)).CombinedOutput()
	require.NoError(t, err, "%s", output)
	core, err := os.ReadFile(fmt.Sprint(prefix, ".", pid))
	require.NoError(t, err)
	return core
}

//test:slow
//test:timed
func TestGDBsCoreEqualsTheProgramsOwnLedger(t *testing.T) {
	for _, variant := range []string{"glibc", "jemalloc"} {
		t.Run(variant, func(t *testing.T) {
			program, own := startLedger(t, variant)
			own.check(t, scanCore(t, gcore(t, program.PID)))
		})
	}
}
