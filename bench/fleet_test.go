package bench

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

// The programs are the scoreboard's. The host has a network of its own, so any port is free.
const (
	healthyServices = `
OTEL_SERVICE_NAME=cache redis-server --bind 127.0.0.1 --port 7001 --save "" --maxmemory 4mb --maxmemory-policy allkeys-lru &
PORT=7001 $BIN/client redis-cache 100 4000 &
OTEL_SERVICE_NAME=sessions memcached --listen=127.0.0.1 --port=7002 --user=nobody --memory-limit=4 --threads=2 &
PORT=7002 $BIN/client memcached 100 4000 &
echo 'daemon off; pid nginx.pid; events {} http { access_log /dev/null; server { listen 127.0.0.1:7003; return 200; } }' >$DIR/nginx.conf
OTEL_SERVICE_NAME=front /usr/sbin/nginx -p $DIR -c nginx.conf -e stderr &
PORT=7003 $BIN/client http-once 50 150 &
`
	leakingServices = `
OTEL_SERVICE_NAME=leaks-c $BIN/blocks steady &
OTEL_SERVICE_NAME=leaks-rust $BIN/rust box &
OTEL_SERVICE_NAME=leaks-go $BIN/go slice &
OTEL_SERVICE_NAME=leaks-python /usr/bin/python3 $PROGRAMS/objects.py keep_session &
OTEL_SERVICE_NAME=leaks-node $BIN/../conda/nodejs-24.16.0/bin/node $PROGRAMS/service.js 7004 $BIN/libheader.so &
PORT=7004 URL_PATH=/buffer $BIN/client http-once 50 150 &
`
)

// BenchmarkFleet runs the packaged configuration for five minutes on a host with 1,000 processes, of which five leak or none.
func BenchmarkFleet(b *testing.B) {
	cache, programs := absolute(b, "../.cache/scoreboard"), absolute(b, "../scoreboard/testdata")
	build := exec.Command("make", "-C", programs, "CACHE="+cache)
	for _, target := range []string{"bin/client", "bin/blocks", "bin/rust", "bin/go", "bin/libheader.so", "conda/nodejs-24.16.0"} {
		build.Args = append(build.Args, filepath.Join(cache, target))
	}
	said, err := build.CombinedOutput()
	require.NoError(b, err, string(said))

	for name, services := range map[string]string{"healthy": healthyServices, "leaking": healthyServices + leakingServices} {
		b.Run(name, func(b *testing.B) {
			dir := b.TempDir()
			// The caches are full before the collector comes.
			c := onItsOwnHost(b, "ip link set lo up\n"+sleepers(1000)+"{"+services+"} >/dev/null 2>&1\nsleep 45\n")
			c.Args = append(c.Args[:len(c.Args)-1], "../packaging/config.yaml", "--config",
				fmt.Sprintf("yaml:{extensions::file_storage::directory: %q, exporters::file::path: %q}", dir, c.recording))
			c.Env = append(os.Environ(), "BIN="+cache+"/bin", "PROGRAMS="+programs, "DIR="+dir, "LOAD=quiet", "TIME_SCALE=8", "TIME_LIMIT=400")
			c.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
			c.start(b)
			began := time.Now()
			time.Sleep(5 * time.Minute)
			held := footprintOf(b, c.Process.Pid)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(c.load(), "%core")
			b.ReportMetric(held.peak+held.bpf, "peak-MiB")
			c.finish(b, "service.instance.id")

			leaking, probed := c.firstSeen(b, "ebpfprof.heap.leaked"), c.firstSeen(b, "ebpfprof.heap.overhead")
			for service, at := range leaking {
				b.ReportMetric(at.Sub(began).Seconds(), service+"-s")
			}
			b.Log("probed:", slices.Sorted(maps.Keys(probed)))
			assert.Len(b, leaking, strings.Count(services, "=leaks-"))
			for service := range leaking {
				assert.Contains(b, service, "leaks-")
			}
			assert.NotContains(b, probed, "sleep")
		})
	}
}

func absolute(b *testing.B, path string) string {
	whole, err := filepath.Abs(path)
	require.NoError(b, err)
	return whole
}

// firstSeen returns when each service of a finished collector first had a gauge above 0.
func (c *collector) firstSeen(b *testing.B, name string) map[string]time.Time {
	first := map[string]time.Time{}
	c.eachGauge(b, name, func(service string, point pmetric.NumberDataPoint) {
		if first[service].IsZero() && (point.IntValue() > 0 || point.DoubleValue() > 0) {
			first[service] = point.Timestamp().AsTime()
		}
	})
	return first
}
