package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

var forkingSeconds = flag.Int("forking-seconds", 20, "how long each run of a program that forks lasts")

// printedUnits is the cost of a job that prints how many units it did. Its children's CPU time is included.
func printedUnits(h *held, _ int) (float64, error) {
	var units float64
	err := h.Wait()
	if err == nil {
		_, err = fmt.Sscan(fmt.Sprint(h.Stdout), &units)
	}
	return cpuOf(h.Cmd).Seconds() / units, err
}

// forkingJobs take their size in seconds.
func forkingJobs() []job {
	timed := func(name string, command func(b *testing.B, seconds string) []string) job {
		return job{name: name, cost: printedUnits, command: func(b *testing.B, size int) []string { return command(b, strconv.Itoa(size)) }}
	}
	forks := func(units string) func(*testing.B, string) []string {
		return func(b *testing.B, seconds string) []string {
			return []string{workload.Path(b, "forking"), "forks", seconds, units, "0"}
		}
	}
	return []job{
		timed("subshells", func(_ *testing.B, seconds string) []string { return []string{"bash", "testdata/subshells.sh", seconds} }),
		timed("build", func(b *testing.B, seconds string) []string {
			return []string{"bash", "testdata/build.sh", seconds, b.TempDir()}
		}),
		timed("multiprocessing", func(_ *testing.B, seconds string) []string {
			return []string{"/usr/bin/python3", "testdata/tasks.py", seconds}
		}),
		{name: "postgres", command: postgresCommand, cost: drivePostgres},
		timed("brief-children", forks("50")),
		timed("longer-children", forks("5000")),
	}
}

// postgresProgram returns the command line of one of Debian's PostgreSQL programs, which refuse to run as root.
func postgresProgram(name string, args ...string) []string {
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	return slices.Concat([]string{"setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"}, paths[:1], args)
}

// postgresCommand makes a cluster whose server listens only on a socket in its directory.
func postgresCommand(b *testing.B, _ int) []string {
	// The directories of b.TempDir are closed to other users.
	directory, err := os.MkdirTemp("", "postgres")
	require.NoError(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(directory) })
	require.NoError(b, exec.Command("chown", "nobody", directory).Run())
	initdb := postgresProgram("initdb", "--no-sync", "--auth=trust", directory)
	output, err := exec.Command(initdb[0], initdb[1:]...).CombinedOutput()
	require.NoError(b, err, "%s", output)
	return postgresProgram("postgres", "-c", "listen_addresses=", "-c", "log_min_messages=fatal", "-k", directory, "-D", directory)
}

// drivePostgres makes a connection, and so a fork, for each query.
func drivePostgres(h *held, seconds int) (float64, error) {
	directory := h.Args[len(h.Args)-1]
	for tries := 0; tries < 500 && onCPU(otherCPU, postgresProgram("pg_isready", "-h", directory, "-d", "postgres")...).Run() != nil; tries++ {
		time.Sleep(10 * time.Millisecond)
	}
	client := onCPU(otherCPU, postgresProgram("pgbench", "-C", "-n", "-f", "-", "-T", strconv.Itoa(seconds), "-h", directory, "postgres")...)
	client.Stdin = strings.NewReader("SELECT count(*) FROM pg_class;")
	output, err := client.Output()
	stop(h.Cmd, syscall.SIGINT)
	return cpuOf(h.Cmd).Seconds() / number(`actually processed: (\d+)`, output), err
}

func includeRule(pid int, children bool) string {
	return fmt.Sprintf("{pid: %d, children: %v}", pid, children)
}

// BenchmarkForking gives the CPU time per unit of work of a program and its children, as a ratio.
func BenchmarkForking(b *testing.B) {
	watching := func(children bool) watcher {
		return func(b *testing.B, pid int) func() {
			c := startCollector(b, nil, "include: ["+includeRule(pid, children)+"]")
			return func() { c.finish(b, "ebpfprof.heap.overhead") }
		}
	}
	for _, j := range forkingJobs() {
		for name, watch := range map[string]watcher{"control": nil, "defaults": watching(true), "without-children": watching(false)} {
			b.Run(j.name+"/"+name, func(b *testing.B) {
				resolve(b, func(round int) float64 { return compare(b, j, arm{size: *forkingSeconds}, watch, round) })
			})
		}
	}
}

// BenchmarkForkingParents gives what the collector takes for a minute of 30 parents that fork 20
// children a second each: its CPU time, the most threads and descriptors in each half, and the time to stop.
func BenchmarkForkingParents(b *testing.B) {
	for name, children := range map[string]bool{"defaults": true, "without-children": false} {
		b.Run(name, func(b *testing.B) {
			var parents []*held
			var rules []string
			for range 30 {
				parent := hold(b, nil, []string{workload.Path(b, "forking"), "forks", "1000", "0", "50"})
				parent.release()
				parents, rules = append(parents, parent), append(rules, includeRule(parent.Process.Pid, children))
			}
			c := startCollector(b, nil, "include: ["+strings.Join(rules, ", ")+"]")
			most := map[string]float64{}
			for second := range 60 {
				time.Sleep(time.Second)
				half, held := []string{"first", "second"}[second/30], footprintOf(b, c.Process.Pid)
				most["threads-"+half] = max(most["threads-"+half], held.threads)
				most["descriptors-"+half] = max(most["descriptors-"+half], held.descriptors)
			}
			most["%-of-a-core"] = c.load()
			began := time.Now()
			stop(c.Cmd, syscall.SIGTERM)
			most["s-to-stop"], most["ns/op"] = time.Since(began).Seconds(), 0
			c.finish(b, "ebpfprof.heap.overhead")
			for unit, value := range most {
				b.ReportMetric(value, unit)
			}
			for _, parent := range parents {
				stop(parent.Cmd, syscall.SIGKILL)
			}
		})
	}
}
