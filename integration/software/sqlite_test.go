//go:build !vm

package software_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
)

// sqliteShell is an sqlite3 with an empty database, which waits on its input.
type sqliteShell struct {
	t   *testing.T
	pid int
	in  io.Writer
	out *bufio.Scanner
}

// acknowledged makes sqlite3 say when it has run the statements.
func acknowledged(statements string) string { return statements + "\nselect 'done';\n" }

func startSqlite(t *testing.T) *sqliteShell {
	cmd := exec.Command("sqlite3", sqliteArgs()...)
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	launch(t, cmd)
	s := &sqliteShell{t, cmd.Process.Pid, in, bufio.NewScanner(out)}
	s.run("")
	return s
}

func (s *sqliteShell) run(statements string) {
	_, err := io.WriteString(s.in, acknowledged(statements))
	require.NoError(s.t, err)
	for s.out.Scan() {
		if s.out.Text() == "done" {
			return
		}
	}
	s.t.Fatalf("sqlite3 ended at %q", statements)
}

// play runs each step once the events of the one before have been read, so the
// ring never holds more than one step's.
func (s *sqliteShell) play(r *rig.Recorder, steps []string) rig.Figures {
	for _, step := range steps {
		s.run(step)
		r.Settle()
	}
	return r.Take()
}

// sqliteSteps fills, queries, changes and drops a table, in steps of some
// hundreds of allocations.
func sqliteSteps(rounds int) []string {
	steps := []string{"create table t(id integer primary key, name text, score real); create index by_name on t(name);"}
	for i := range rounds {
		steps = append(steps,
			fmt.Sprintf("insert into t select value, printf('%%x-%%.*c', value * 2654435761, value %% 300, 'x'), value / 7.0 from generate_series(%d, %d);", i*50, i*50+49),
			fmt.Sprintf("select length(group_concat(upper(name))) from (select name from t where id > %d order by score desc);", i*50-20),
			fmt.Sprintf("update t set name = replace(name, 'x', 'yz') where id between %d and %d;", i*50, i*50+20),
			fmt.Sprintf("select json_group_array(a.id) from t a join t b using (name) where a.id > %d; delete from t where id = %d;", i*50, i*25))
	}
	return append(steps, "drop table t;")
}

func (s *sqliteShell) profile() *rig.Recorder {
	return rig.Start(s.t, rig.ExactHeap, rig.Including(config.Rule{PID: new(s.pid), Children: new(false)}), rig.LargeRing)
}

//test:arm64
func TestHeapStacksOfSqliteAreWholeAndSoonNeedNoCopy(t *testing.T) {
	shell := startSqlite(t)
	r := shell.profile()
	cold := shell.play(r, sqliteSteps(20))
	requireWhole(t, cold, "alloc_objects", "__libc_start_main")

	warm := shell.play(r, sqliteSteps(100)).Health
	stacks, copied := warm.Stacks["heap"]-cold.Health.Stacks["heap"], warm.CopiedStacks["heap"]-cold.Health.CopiedStacks["heap"]
	t.Logf("copied %d of the first %d stacks, and %d of the next %d", cold.Health.CopiedStacks["heap"], cold.Health.Stacks["heap"], copied, stacks)
	assert.Less(t, copied, stacks/20)
}

// valgrindTotals returns what an sqlite3 allocates from its start to its exit.
func valgrindTotals(t *testing.T, steps []string) (blocks, bytes float64) {
	script := acknowledged("")
	for _, step := range steps {
		script += acknowledged(step)
	}
	cmd := exec.Command("valgrind", append([]string{"--undef-value-errors=no", "--leak-check=no", "sqlite3"}, sqliteArgs()...)...)
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	totals := regexp.MustCompile(`total heap usage: (\d+) allocs \d+ frees (\d+) bytes`).FindStringSubmatch(strings.ReplaceAll(string(output), ",", ""))
	require.NotNil(t, totals, "%s", output)
	blocks, _ = strconv.ParseFloat(totals[1], 64)
	bytes, _ = strconv.ParseFloat(totals[2], 64)
	return blocks, bytes
}

//test:slow
//test:timed
func TestSqliteAllocatesWhatValgrindSays(t *testing.T) {
	steps := sqliteSteps(100)
	startBlocks, startBytes := valgrindTotals(t, nil)
	allBlocks, allBytes := valgrindTotals(t, steps)

	shell := startSqlite(t)
	f := shell.play(shell.profile(), steps)
	blocks, _ := f.Metric(profile.HeapAllocations)
	bytes, _ := f.Metric(profile.HeapAllocated)
	t.Logf("%.0f blocks and %.0f bytes; valgrind has %.0f and %.0f", blocks, bytes, allBlocks-startBlocks, allBytes-startBytes)
	assert.Empty(t, f.Lost())
	assert.InEpsilon(t, allBlocks-startBlocks, blocks, 0.001)
	assert.InEpsilon(t, allBytes-startBytes, bytes, 0.001)
	assert.EqualValues(t, bytes, f.Under("alloc_space"))
}
