package stacks_test

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// A program runs as long as its segments are whole, whatever follows them.
func TestADamagedProgramGetsAddressesInsteadOfNames(t *testing.T) {
	image, err := os.ReadFile(workload.Path(t, "chains-gcc-O2"))
	require.NoError(t, err)
	file, err := elf.NewFile(bytes.NewReader(image))
	require.NoError(t, err)
	var end uint64
	for _, segment := range file.Progs {
		end = max(end, segment.Off+segment.Filesz)
	}
	loaded := image[:end:end]

	r := rig.Start(t, rig.ExactHeap, rig.OwnChildren)
	for name, content := range map[string][]byte{
		"truncated": loaded,
		"corrupt":   append(loaded, bytes.Repeat([]byte{0xfe}, len(image)-len(loaded))...),
	} {
		path := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.WriteFile(path, content, 0o755))
		program := workload.StartCommand(t, exec.Command(path, "plain", "0"))
		r.Settle()
		r.Take()
		program.Finish()

		samples := r.Take().Of(program.PID).Samples("alloc_objects")
		require.Len(t, samples, 1, name)
		assert.EqualValues(t, 100, samples[0].Value, name)
		names := rig.Functions(samples[0])
		assert.Regexp(t, `^`+name+`\+0x[0-9a-f]+$`, names[0])
		assert.Regexp(t, `^`+name+`\+0x[0-9a-f]+$`, names[len(names)-1], "the stack reaches the entry point")
	}
}
