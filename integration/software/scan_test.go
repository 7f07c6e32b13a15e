//go:build !vm

package software_test

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/memory/scan"
	"github.com/ebpfprof/ebpfprof/internal/memory/scan/walk"
	"github.com/ebpfprof/ebpfprof/internal/process"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// scanHealthy waits until a process has worked for a while. Under a thousandth of its heap may then be lost.
func scanHealthy(t *testing.T, pid int) *scan.Result {
	idle := process.CPUTime(pid)
	require.Eventually(t, func() bool { return process.CPUTime(pid) > idle+300*time.Millisecond }, rig.Patience, 10*time.Millisecond)
	r := rig.NewInspector(t).Scan(pid)
	live := r.Heaps[walk.Glibc].LiveBytes + r.Heaps[walk.Jemalloc].LiveBytes
	_, lost := r.Sum(scan.Lost)
	t.Logf("%d of %d bytes are lost, after %d passes", lost, live, r.Passes)
	assert.True(t, r.KnowsLost, "%q", r.Notes)
	assert.Less(t, lost, live/1000)
	return r
}

//test:slow
//test:timed
func TestRedisUnderLoadLosesNothing(t *testing.T) {
	s := startRedis(t)
	s.set(nil, 0, 50000, 200)
	launch(t, exec.Command("redis-benchmark", "-s", s.socket, "-l", "-n", "2000", "-r", "20000", "-d", "100", "-t", "set,get,lpush,rpop,hset,zadd,zpopmin"))
	assert.Greater(t, scanHealthy(t, s.pid).Heaps[walk.Jemalloc].LiveBlocks, int64(150000))
}

//test:slow
//test:timed
func TestNginxUnderLoadLosesNothing(t *testing.T) {
	worker, socket := startNginx(t)
	launch(t, exec.Command("curl", "-s", "--parallel", "--unix-socket", socket, "http://localhost/[1-100000000]"))
	scanHealthy(t, worker)
}

//test:slow
//test:timed
func TestPostgresUnderLoadLosesNothing(t *testing.T) {
	directory, command := startPostgres(t)
	output, err := command("pgbench", "-i", "-h", directory, "postgres").CombinedOutput()
	require.NoError(t, err, "%s", output)
	launch(t, command("pgbench", "-T", "600", "-h", directory, "postgres"))
	var backend int
	require.Eventually(t, func() bool {
		reply, _ := command("psql", "-qAt", "-h", directory, "-d", "postgres", "-c",
			"SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench' AND query LIKE 'UPDATE%'").Output()
		_, err := fmt.Sscan(string(reply), &backend)
		return err == nil
	}, rig.Patience, 20*time.Millisecond)
	scanHealthy(t, backend)
}

//test:slow
//test:timed
func TestPythonUnderLoadLosesNothing(t *testing.T) {
	scanHealthy(t, workload.StartCommand(t, exec.Command("/usr/bin/python3", "-u", "-c", `
import http.server, json, random, threading, urllib.request
cache = {i: bytes(600 + i) for i in range(3000)}
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        cache[random.randrange(3000)] = body = json.dumps([{"id": i} for i in range(random.randrange(300))]).encode()
        self.send_response(200); self.end_headers(); self.wfile.write(body)
    def log_message(self, *_): pass
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever).start()
print("ready")
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
while True: client.open("http://127.0.0.1:%d/" % server.server_port).read()`)).PID)
}

//test:slow
//test:timed
func TestNodeUnderLoadLosesNothing(t *testing.T) {
	scanHealthy(t, workload.StartCommand(t, exec.Command("node", "-e", `
const http = require("http"), zlib = require("zlib"), cache = Array.from({length: 1000}, () => Buffer.alloc(9000));
const server = http.createServer((_, response) => {
	const body = cache[Math.floor(Math.random() * 1000)] = Buffer.from(JSON.stringify(Array.from({length: 900}, (_, id) => ({id}))));
	zlib.gzip(body, (_, packed) => response.end(packed));
}).listen(0, "127.0.0.1", () => {
	const ask = () => http.get({host: "127.0.0.1", port: server.address().port}, response => response.resume().on("end", ask));
	ask(); ask();
	console.log("ready");
});`)).PID)
}
