package process

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/testutil/capped"
	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

// endless fills each read with copies of its byte.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func codeLine(i int, path string) string {
	return fmt.Sprintf("%x-%x r-xp 00000000 fe:01 77 %s\n", i<<12, (i+1)<<12, path)
}

func TestADeepPathDoesNotHideOtherMappings(t *testing.T) {
	ms, err := parseMaps(strings.NewReader(codeLine(1, strings.Repeat("/deep", 1<<16)) + codeLine(2, "/lib")))
	require.NoError(t, err)
	require.Len(t, ms, 2)
	require.Less(t, len(ms[0].source.path), maxMapsLine)
	require.Equal(t, "/lib", ms[1].source.path)
}

func TestMapsPastALimitGiveTheirStart(t *testing.T) {
	capped.Run(t, func() {
		var text strings.Builder
		for i := range maxMappings / 2 {
			text.WriteString(codeLine(i, "/lib"))
		}
		for rest, want := range map[io.Reader]error{
			strings.NewReader(""): nil, strings.NewReader(codeLine(maxMappings, "/lib")): errTooLarge, endless('/'): errTooLarge,
		} {
			ms, err := parseMaps(io.MultiReader(strings.NewReader(text.String()), rest))
			require.ErrorIs(t, err, want)
			require.Len(t, ms, maxMappings/2)
		}
	})
}

func TestAnEnvironmentIsCutPastItsLimit(t *testing.T) {
	capped.Run(t, func() {
		const entry = "\x00OTEL_SERVICE_NAME=shop\x00"
		for extra, want := range []string{"shop", ""} {
			filler := io.LimitReader(endless('x'), int64(maxProcFile-len(entry)+extra))
			environment, cut, err := readBounded(io.MultiReader(filler, strings.NewReader(entry)))
			require.NoError(t, err)
			name, _ := variable(environment, "OTEL_SERVICE_NAME=")
			require.Equal(t, []any{want, extra > 0}, []any{string(name), cut})
		}
		environment, _, _ := readBounded(endless('x'))
		require.Len(t, environment, maxProcFile)
	})
}

func FuzzMaps(f *testing.F) {
	f.Add(codeLine(1, "/a b (deleted)") + "0-3000 rwxp 00001000 00:00 0\n" + codeLine(1, vdsoPath))
	f.Fuzz(func(t *testing.T, text string) {
		ms, _ := parseMaps(strings.NewReader(text))
		for i, m := range ms {
			require.True(t, m.Start < m.End && (i == 0 || ms[i-1].End <= m.Start), "sorted, without overlaps")
			require.Equal(t, &ms[i], ms.find(m.End-1))
		}
	})
}

func FuzzCgroup(f *testing.F) {
	f.Add("0::/kubepods/pod12345678_aaaa_bbbb_cccc_1234567890ab/crio-" + strings.Repeat("0123abcd", 8) + ".scope\n")
	f.Fuzz(func(t *testing.T, file string) {
		container, pod := containerOf(file)
		require.Regexp(t, `^([0-9a-f]{64})?/([-0-9a-f]{32,36})?$`, container+"/"+pod)
		require.Contains(t, file, container)
	})
}

func FuzzEnvironment(f *testing.F) {
	f.Add([]byte("A=OTEL_SERVICE_NAME=no\x00OTEL_SERVICE_NAME=shop\x00"))
	f.Fuzz(func(t *testing.T, environment []byte) {
		name, found := variable(environment, "OTEL_SERVICE_NAME=")
		require.Equal(t, found, strings.Contains("\x00"+string(environment), "\x00OTEL_SERVICE_NAME="+string(name)+"\x00"))
	})
}

// FuzzSideband varies what a target decides of a record. The kernel lays it out.
func FuzzSideband(f *testing.F) {
	f.Add(uint64(0x1000), uint32(0x2000), uint64(7), "/lib/a.so (deleted)")
	f.Fuzz(func(t *testing.T, start uint64, size uint32, inode uint64, path string) {
		var s sideband
		s.parse(elftest.Pack([]uint32{unix.PERF_RECORD_MMAP2, 0, 5, 5}, []uint64{start, uint64(size), 0, 0, inode, 0, 0}, path, "\x00", uint64(9)))
		path, _, _ = strings.Cut(path, "\x00")
		require.Equal(t, []change{{time: kernel.Time(9), pid: 5, mapping: newMapping(start, start+uint64(size), 0, 0, inode, path)}}, s.queue)
	})
}
