package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const plainFrames = `(?m)^ +new_node  \S*names.c:17\n +serve  \S*names.c:22\n +main  \S*names.c:44\n`

// buildNames runs commands, in which $0 is the program's path.
func buildNames(t *testing.T, flags, then string) string {
	program := filepath.Join(t.TempDir(), "names")
	output(t, "sh", "-ec", "gcc -O1 -g "+flags+" -o $0 testdata/names.c; "+then, program)
	return program
}

func allocations(t *testing.T, c *tool) string {
	require.Zero(t, c.status())
	return output(t, toolBinary, "report", c.recording(), "--type", "alloc_space")
}

func TestEachKindOfBinaryGivesTheFramesOfItsPlainBuild(t *testing.T) {
	const strip = "objcopy --only-keep-debug $0 $0.debug; objcopy -S --add-gnu-debuglink=$0.debug $0"
	for name, c := range map[string]struct {
		flags, then string
		arguments   []string
	}{
		"plain":       {},
		"split DWARF": {flags: "-gsplit-dwarf"},
		"chroot":      {then: strip, arguments: []string{"chroot", t.TempDir()}},
		"copied code": {arguments: []string{"copy"}},
		"copied, lld": {flags: "-fuse-ld=lld -B/usr/lib/llvm-19/bin", arguments: []string{"copy"}},
	} {
		t.Run(name, func(t *testing.T) {
			program := exec.CommandContext(t.Context(), buildNames(t, c.flags, c.then), c.arguments...)
			input, err := program.StdinPipe()
			require.NoError(t, err)
			said, err := program.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, program.Start())
			_, err = bufio.NewReader(said).ReadString('\n')
			require.NoError(t, err)
			record := startRecord(t, "--heap", "--exact", "--pid", fmt.Sprint(program.Process.Pid))
			require.NoError(t, input.Close())
			require.NoError(t, program.Wait())
			assert.Regexp(t, plainFrames, allocations(t, record))
		})
	}
}

func TestNodeOnHugePagesHasItsNames(t *testing.T) {
	c := newRecord(t, "--cpu", "--frequency", "999", "node", "--use-largepages=on", "-e",
		`const rows = Array.from({length: 2000}, (_, id) => ({id})); for (let i = 0; i < 10000; i++) JSON.stringify(rows)`)
	require.Zero(t, c.status())
	r := c.results()
	assert.Greater(t, r.under(t, "samples", "v8::internal::JsonStringify"), float64(5*r.byLeaf(t, "samples")["[anonymous]"]))
}

func TestDebuginfodIsAskedOnlyWhenGivenAndOtherwiseTheAdviceHasTheBuildID(t *testing.T) {
	served, cache, address := t.TempDir(), t.TempDir(), freeAddress(t)
	program := buildNames(t, "-Wl,--build-id=0xabcdef0123456789", "cp $0 "+served+"; strip $0")
	_, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	// This version listens on every address, so it and the tool get a network that has only loopback.
	const script = `ip link set lo up; debuginfod -F -d $1.sqlite -p $0 $1 >/dev/null 2>&1 & server=$!; trap 'kill $server' EXIT; shift
		curl -fs -o /dev/null --retry 60 --retry-delay 1 --retry-all-errors http://127.0.0.1:$0/buildid/abcdef0123456789/debuginfo; "$@"`
	record := func(flags ...string) *tool {
		c := newRecord(t, append(flags, "--exact", program)...)
		c.under("unshare", "--net", "sh", "-ec", script, port, served)
		c.Env = append(c.Env, "XDG_CACHE_HOME="+cache, "DEBUGINFOD_URLS=")
		return c
	}
	c := record()
	assert.Regexp(t, `(?m)^ +names\+0x\w+$`, allocations(t, c))
	assert.Contains(t, c.stderr.String(), program+" has no function names (build id abcdef0123456789). Install its debug package")
	entries, err := os.ReadDir(cache)
	require.NoError(t, err)
	assert.Empty(t, entries)

	assert.Regexp(t, plainFrames, allocations(t, record("--debuginfod", "http://"+address)))
	assert.FileExists(t, cache+"/ebpfprof/.build-id/ab/cdef0123456789.debug")
}
