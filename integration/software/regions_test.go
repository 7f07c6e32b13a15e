//go:build !vm

package software_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

// regionsOf returns those of a running process, of which under a twentieth may be "other".
func regionsOf(t *testing.T, pid int) map[profile.Region]float64 {
	r := rig.Start(t, rig.WatchMemory(config.StacksNever), rig.Including(config.Rule{PID: &pid, Children: new(false)}))
	f := r.Take()
	regions := f.Regions(profile.MemoryResident)
	total, _ := f.Metric(profile.MemoryResident)
	for _, region := range profile.Regions() {
		t.Logf("%-8s %7.2f MiB %5.1f%%", region, regions[region]/(1<<20), 100*regions[region]/total)
	}
	assert.Less(t, regions[profile.RegionOther], total/20)
	return regions
}

func assertAgrees(t *testing.T, own, measured float64) {
	t.Helper()
	t.Logf("%.3f of the program's own figure", measured/own)
	assert.InEpsilon(t, own, measured, 0.1)
}

func TestRegionsOfRedisAgreeWithItsAllocator(t *testing.T) {
	s := startRedis(t)
	s.set(nil, 0, 60000, 1000)
	// It updates this figure ten times a second.
	var own float64
	require.Eventually(t, func() bool {
		before := own
		own = s.memoryInfo("allocator_resident")
		return own == before
	}, rig.Patience, 200*time.Millisecond)
	assertAgrees(t, own, regionsOf(t, s.pid)[profile.RegionMalloc])
}

func TestRegionsOfPythonAgreeWithItsAllocators(t *testing.T) {
	program := workload.StartCommand(t, exec.Command("/usr/bin/python3", "-u", "-c", `
import ctypes, os, re, sys, tempfile
print("ready"); input()
kept = [{"id": i, "name": str(i) * 3} for i in range(300000)], [b"x" * (2000 + i % 7) for i in range(20000)], b"y" * 20000000
with tempfile.TemporaryFile("w+") as log:
    saved = os.dup(2); os.dup2(log.fileno(), 2); sys._debugmallocstats(); os.dup2(saved, 2)
    log.seek(0); arenas = re.search(r"bytes/arena += +([\d,]+)", log.read())[1].replace(",", "")
class Info(ctypes.Structure): _fields_ = [("words", ctypes.c_size_t * 10)]
mallinfo = ctypes.CDLL(None).mallinfo2; mallinfo.restype = Info
print(arenas, mallinfo().words[0] + mallinfo().words[4]); input()`))
	own := program.StepInts()
	regions := regionsOf(t, program.PID)
	assertAgrees(t, float64(own[0]), regions[profile.RegionManaged])
	assertAgrees(t, float64(own[1]), regions[profile.RegionMalloc])
}

func TestRegionsOfNodeAgreeWithItsHeap(t *testing.T) {
	program := workload.StartCommand(t, exec.Command("node", "--expose-gc", "-e", `
console.log("ready");
process.stdin.once("data", () => {
	globalThis.kept = [Array.from({length: 1500000}, (_, i) => ({id: i, name: "user" + i})), Array.from({length: 400}, () => Buffer.alloc(1 << 20, 1))];
	gc();
	setTimeout(() => console.log(require("v8").getHeapStatistics().total_physical_size + " " + process.memoryUsage().arrayBuffers), 500);
});`))
	own := program.StepInts()
	regions := regionsOf(t, program.PID)
	assertAgrees(t, float64(own[0]), regions[profile.RegionManaged])
	assertAgrees(t, float64(own[1]), regions[profile.RegionMalloc])
}

// The JVM says how much of its heap it has committed, which is resident only once it has been touched.
//
//test:slow
func TestRegionsOfJavaAgreeWithItsHeap(t *testing.T) {
	source := filepath.Join(t.TempDir(), "Keeper.java")
	require.NoError(t, os.WriteFile(source, []byte(`
public class Keeper {
	static java.util.List<byte[]> kept = new java.util.ArrayList<>();
	public static void main(String[] args) throws Exception {
		System.out.println("ready");
		System.in.read();
		for (int i = 0; i < 100000; i++) kept.add(new byte[1000]);
		System.out.println(Runtime.getRuntime().totalMemory());
		System.in.read();
	}
}`), 0o644))
	for _, flags := range []string{"-XX:+UseG1GC", "-XX:+UseSerialGC", "-XX:+UseG1GC -XX:-UseCompressedOops"} {
		t.Run(flags, func(t *testing.T) {
			program := workload.StartCommand(t, exec.Command("java", append(strings.Fields(flags), "-Xms512m", "-Xmx512m", "-XX:+AlwaysPreTouch", source)...))
			own := program.StepInts()
			regions := regionsOf(t, program.PID)
			assertAgrees(t, float64(own[0]), regions[profile.RegionManaged])
			assert.Positive(t, regions[profile.RegionStacks])
		})
	}
}

func TestRegionsOfGoAgreeWithItsHeap(t *testing.T) {
	program := workload.Start(t, "gomemory")
	program.Step()
	program.Step()
	own := program.StepInts()
	assertAgrees(t, float64(own[0]), regionsOf(t, program.PID)[profile.RegionManaged])
}

// nginx has no figures of its own to compare with. A worker's connections are one large block.
func TestRegionsOfAnNginxWorkerAreKnown(t *testing.T) {
	worker, _ := startNginx(t)
	assert.Greater(t, regionsOf(t, worker)[profile.RegionMalloc], 20000*400.0)
}

//test:slow
func TestRegionsOfAPostgresBackendAgreeWithItsMemoryContexts(t *testing.T) {
	directory, command := startPostgres(t)

	// Prepared statements are many small contexts, all of which are written to.
	client := workload.StartCommand(t, command("psql", "-qAt", "-F", " ", "-h", directory, "-d", "postgres",
		"-c", "SELECT 'ready'", "-c", `\! read go`,
		"-c", "CREATE TABLE t AS SELECT i, md5(i::text) FROM generate_series(1, 200000) i",
		"-c", "DO $$ BEGIN FOR i IN 1..10000 LOOP EXECUTE format('PREPARE p%s AS SELECT * FROM t WHERE i = %s', i, i); END LOOP; END $$",
		"-c", "SELECT pg_backend_pid(), sum(total_bytes) FROM pg_backend_memory_contexts", "-c", `\! read go`))
	own := client.StepInts()
	regions := regionsOf(t, int(own[0]))
	assertAgrees(t, float64(own[1]), regions[profile.RegionMalloc])
	assert.Greater(t, regions[profile.RegionShared], 8e6, "the table is in its shared buffers")
}
