//go:build !vm

package software_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

// redis is a redis-server on a unix socket, and a connection to it.
type redis struct {
	t       *testing.T
	pid     int
	socket  string
	conn    net.Conn
	replies *bufio.Reader
}

func startRedis(t *testing.T) *redis {
	s := &redis{t: t, socket: filepath.Join(t.TempDir(), "s")}
	// The slow log and the latency histograms would grow with the machine's load.
	cmd := exec.Command("redis-server", "--port", "0", "--unixsocket", s.socket, "--save", "",
		"--slowlog-log-slower-than", "-1", "--latency-tracking", "no")
	cmd.Dir = filepath.Dir(s.socket)
	launch(t, cmd)
	s.pid = cmd.Process.Pid
	require.Eventually(t, func() bool {
		var err error
		s.conn, err = net.Dial("unix", s.socket)
		return err == nil
	}, rig.Patience, 5*time.Millisecond)
	t.Cleanup(func() { _ = s.conn.Close() })
	s.replies = bufio.NewReader(s.conn)
	return s
}

func (s *redis) line() string {
	line, err := s.replies.ReadString('\n')
	require.NoError(s.t, err)
	return strings.TrimSpace(line)
}

// set writes a range of keys, in batches that the ring has room for. r is nil
// while the server is not profiled.
func (s *redis) set(r *rig.Recorder, from, to, valueBytes int) {
	const batch = 50
	for ; from < to; from += batch {
		var commands strings.Builder
		for key := from; key < from+batch; key++ {
			name := fmt.Sprintf("key:%08d", key)
			fmt.Fprintf(&commands, "*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n", len(name), name, valueBytes, strings.Repeat("v", valueBytes))
		}
		_, err := io.WriteString(s.conn, commands.String())
		require.NoError(s.t, err)
		for range batch {
			require.Equal(s.t, "+OK", s.line())
		}
		if r != nil {
			r.Settle()
		}
	}
}

func (s *redis) usedMemory() float64 { return s.memoryInfo("used_memory") }

func (s *redis) memoryInfo(key string) float64 {
	_, err := io.WriteString(s.conn, "INFO memory\r\n")
	require.NoError(s.t, err)
	length, err := strconv.Atoi(strings.TrimPrefix(s.line(), "$"))
	require.NoError(s.t, err)
	info := make([]byte, length+len("\r\n"))
	_, err = io.ReadFull(s.replies, info)
	require.NoError(s.t, err)
	used, err := strconv.ParseFloat(string(regexp.MustCompile(key + `:(\d+)`).FindSubmatch(info)[1]), 64)
	require.NoError(s.t, err)
	return used
}

func (s *redis) profile() *rig.Recorder {
	return rig.Start(s.t, rig.ExactHeap, rig.Including(config.Rule{PID: new(s.pid), Children: new(false)}), func(c *rig.Settings) { c.Leak.RequireGrowth = true })
}

// sizeClass rounds as jemalloc does: to 8, to multiples of 16, and then to four
// classes for each doubling.
func sizeClass(size int64) int64 {
	step := int64(16)
	if size <= 8 {
		return 8
	}
	for size > 8*step {
		step *= 2
	}
	return (size + step - 1) / step * step
}

// inUseByClass is the bytes in use, with each stack's mean block rounded up to its class.
func inUseByClass(f rig.Figures) (sum int64) {
	blocks := map[string]int64{}
	for _, s := range f.Samples("inuse_objects") {
		blocks[fmt.Sprint(s.Stack)] += s.Value
	}
	for _, s := range f.Samples("inuse_space") {
		if n := blocks[fmt.Sprint(s.Stack)]; n > 0 {
			sum += n * sizeClass(s.Value/n)
		}
	}
	return sum
}

//test:slow
func TestRedisGrowsByItsOwnUsedMemory(t *testing.T) {
	for _, valueBytes := range []int{100, 1000} {
		t.Run(fmt.Sprint(valueBytes, " byte values"), func(t *testing.T) {
			server := startRedis(t)
			server.usedMemory()
			r := server.profile()
			before := server.usedMemory()
			server.set(r, 0, 15000, valueBytes)
			grown := server.usedMemory() - before
			f := r.Take()
			inUse, _ := f.Metric(profile.HeapInUse)
			rounded := inUseByClass(f)
			t.Logf("used_memory grew by %.0f; in use %.0f (%.1f%%), or %d by size class (%.1f%%)",
				grown, inUse, 100*inUse/grown, rounded, 100*float64(rounded)/grown)
			assert.Empty(t, f.Lost())
			assert.InEpsilon(t, grown, rounded, 0.03)
			// With small values, the size classes alone add a tenth.
			if valueBytes >= 1000 {
				assert.InEpsilon(t, grown, inUse, 0.1)
			}
		})
	}
}

//test:slow
func TestRedisLeaksOnlyWhileKeysAreAdded(t *testing.T) {
	const keys, perInterval = 10000, 500
	server := startRedis(t)
	server.set(nil, 0, keys, 100)
	r := server.profile()
	// Each value is replaced twice, and the first time round that looks like growth.
	for written := 0; written < 2*keys; written += perInterval {
		server.set(r, written%keys, written%keys+perInterval, 100)
		f := r.Take()
		require.Greater(t, f.Under("inuse_space"), min(written, keys)*100)
		require.Empty(t, f.Samples("leak_space"), "after %d writes: %v", written, f.ByLeaf("leak_space"))
	}

	var leaked int
	for added := 0; added < 6*perInterval; added += perInterval {
		server.set(r, keys+added, keys+added+perInterval, 100)
		leaked = r.Take().Under("leak_space")
	}
	t.Logf("no leak in %d intervals of rewriting; %d bytes after 6 of adding keys", 2*keys/perInterval, leaked)
	assert.Greater(t, leaked, 5*perInterval*100)
}
