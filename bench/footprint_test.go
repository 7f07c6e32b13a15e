package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/require"
)

// footprint is what a process holds. Sizes are in MiB.
type footprint struct {
	// These leave out the BPF maps that it has mapped, of which RSS shows a ring twice.
	resident, peak float64
	// bpf is its maps and programs, as the kernel accounts for them.
	bpf, descriptors, threads float64
}

// number returns the first that a pattern's group matches, or 0.
func number(pattern string, text []byte) float64 {
	found := regexp.MustCompile(`(?m)` + pattern).FindSubmatch(text)
	if found == nil {
		return 0
	}
	value, _ := strconv.ParseFloat(string(found[1]), 64)
	return value
}

func footprintOf(b *testing.B, pid int) (f footprint) {
	read := func(name string) []byte {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		require.NoError(b, err)
		return text
	}
	mapped := 0.0
	for _, entry := range regexp.MustCompile(`(?s)anon_inode:bpf-map\n.*?VmFlags`).FindAll(read("smaps"), -1) {
		mapped += number(`^Rss: +(\d+)`, entry)
	}
	status := read("status")
	f.resident, f.peak = (number(`^VmRSS:\s+(\d+)`, status)-mapped)/1024, (number(`^VmHWM:\s+(\d+)`, status)-mapped)/1024

	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	require.NoError(b, err)
	f.descriptors, f.threads = float64(len(paths)), number(`^Threads:\s+(\d+)`, status)
	programs, maps := map[float64]bool{}, map[ebpf.MapID]bool{}
	programID, mapID := regexp.MustCompile(`prog_id:.*`), regexp.MustCompile(`map_id:.*`)
	for _, path := range paths {
		info, _ := os.ReadFile(path) // It may have been closed.
		if line := programID.Find(info); line != nil {
			programs[number(`(\d+)`, line)] = true
		} else if line := mapID.Find(info); line != nil {
			maps[ebpf.MapID(number(`(\d+)`, line))] = true
		}
	}
	add := func(bytes uint64, _ bool) { f.bpf += float64(bytes) / (1 << 20) }
	for id := range programs {
		if program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id)); err == nil {
			info, err := program.Info()
			require.NoError(b, err)
			add(info.Memlock())
			used, _ := info.MapIDs()
			for _, id := range used {
				maps[id] = true
			}
			require.NoError(b, program.Close())
		}
	}
	for id := range maps {
		if m, err := ebpf.NewMapFromID(id); err == nil {
			info, err := m.Info()
			require.NoError(b, err)
			add(info.Memlock())
			require.NoError(b, m.Close())
		}
	}
	return f
}
