package workload

import (
	"fmt"
	"os"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

// Breakpoints counts the bytes of a process's code that differ from its files.
func Breakpoints(t testing.TB, pid int) (count int) {
	p, err := procfs.NewProc(pid)
	require.NoError(t, err)
	mappings, err := p.ProcMaps()
	require.NoError(t, err)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	require.NoError(t, err)
	defer memory.Close()
	for _, m := range mappings {
		if !m.Perms.Execute || m.Inode == 0 {
			continue
		}
		file, err := os.ReadFile(m.Pathname)
		require.NoError(t, err)
		code := make([]byte, m.EndAddr-m.StartAddr)
		_, err = memory.ReadAt(code, int64(m.StartAddr))
		require.NoError(t, err)
		for i, b := range file[m.Offset:min(len(file), int(m.Offset)+len(code))] {
			if b != code[i] {
				count++
			}
		}
	}
	return count
}
