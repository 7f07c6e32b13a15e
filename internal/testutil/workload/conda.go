package workload

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Conda returns a folder of the given name that has some packages of conda-forge.
func Conda(t testing.TB, name string, packages ...string) string {
	cmd := exec.Command(filepath.Join(Sources(), "../../scripts/conda-package"), append([]string{name}, packages...)...)
	cmd.Stderr = os.Stderr
	prefix, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(prefix))
}
