package summary

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

const mib = 1 << 20

// frames takes each as "function|file|binary", leaf first. Those with a file are at line 2.
func frames(texts ...string) (all []report.Frame) {
	for _, text := range texts {
		parts := strings.Split(text+"||", "|")
		f := report.Frame{Function: parts[0], Binary: parts[2]}
		if parts[1] != "" {
			f.File, f.Line = &parts[1], new(int64(2))
		}
		all = append(all, f)
	}
	return all
}

func leak(bytes int64, texts ...string) report.Leak {
	return report.Leak{Bytes: bytes, Evidence: "growing", Heap: profile.HeapUser, HasVerdict: true, Frames: frames(texts...)}
}

// growing has grown by 10 MiB, and still does.
func growing(leaks ...report.Leak) report.Process {
	return report.Process{
		Name: "shop (pid 7)", GrowthBytes: new(int64(10 * mib)), UnexplainedBytes: new(int64(2 * mib)), BytesPerSecond: new(int64(mib)),
		Regions: []report.Region{{Kind: profile.RegionMalloc, Bytes: 12 * mib, GrowthBytes: new(int64(10 * mib))}}, Leaks: append([]report.Leak{}, leaks...),
		Metrics: profile.Metrics{
			{Name: profile.MemoryResident, Int: 12 * mib}, {Name: profile.MemoryChange, Int: 10 * mib},
			{Name: profile.MemoryGrowth, Float: mib}, {Name: profile.MemoryTimeToLimit, Float: 7200},
		},
	}
}

func of(processes ...report.Process) Summary { return Of(processes, &Sources{}, time.Now()) }

func TestTheAnswerComesFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("main.rs", []byte("fn keep() {\r\n\tBox::leak(b);\x1b\r\n"), 0o600))
	lost := leak(5*mib, "alloc::alloc::alloc|/rustc/1/alloc.rs", "alloc::boxed::Box<T>::new|/rustc/1/boxed.rs", "shop::keep|main.rs", "shop::main|main.rs", "_start")
	lost.Evidence, lost.BytesPerSecond, lost.IsEstimate = "lost", new(int64(4096)), true
	held := leak(3 * mib)
	held.Evidence, held.Holder, held.Type = "held", new("shop::CACHE"), new("Page")
	p := growing(lost, held)
	p.Advice = []string{"Try this."}
	assert.Equal(t, `shop (pid 7) has leaked 8.0 MiB.
Memory: 12 MiB resident, +10 MiB while watched, growing by 1.0 MiB/s, out of
memory in about 2 hours.
Growth: malloc +10 MiB. Known stacks and types explain 80% of it.

1. about 5.0 MiB, +4.0 KiB/s, lost: nothing points to it
   at   shop::keep  main.rs:2
        2 | Box::leak(b);\x1b
   via  (1 folded) < alloc::boxed::Box<T>::new
   from shop::main (main.rs:2)
2. 3.0 MiB, held by shop::CACHE (Page)
   No line is known for it.

Not explained: 2.0 MiB of the growth.
Try this.

No findings in the other 1.
`, string(of(growing(), p).Text(Screen{80, 24})))
}

func TestTheFirstFrameIsTheUsersOwn(t *testing.T) {
	for _, stack := range [][]string{
		{"operator new||/usr/lib/libstdc++.so.6", "std::vector<int>::push_back|/usr/include/c++/12/vector", "mine|a.cc"},
		{"zmalloc|zmalloc.c", "mine|a.c", "main|a.c"},
		{"bytes.growSlice|/usr/local/go/src/bytes/buffer.go", "github.com/a/b.Get|/root/go/pkg/mod/github.com/a/b@v1.0.0/b.go", "mine|/go/src/shop/a.go"},
		{"PyList_Append||/usr/bin/python3.11", "Logger.addHandler|/usr/lib/python3.11/logging/__init__.py", "f|/v/lib/python3.11/site-packages/x.py", "mine|shop.py"},
		{"inflateInit2_||/opt/jdk/libz.so.1", "Java_java_util_zip_Inflater_init||/opt/jdk/libzip.so", "java.util.zip.Inflater.<init>|Inflater.java", "mine|A.java"},
		{"node::Buffer::New||/usr/bin/node", "alloc|node:buffer", "send|/srv/node_modules/x/x.js", "mine|/srv/a.js"},
		{"mine||/usr/lib/libjq.so.1", "jq+0x12||/usr/bin/jq", "__libc_start_main||/lib/libc.so.6"},
	} {
		all := frames(stack...)
		assert.Equal(t, "mine", all[firstOwn(all)].Function, stack)
	}
}

func TestStacksOfOnePlaceAreOneLeakButNotThoseOfOneHelper(t *testing.T) {
	leaks := of(growing(leak(4*mib, "grow|a.c", "store|a.c"), leak(3*mib, "grow|a.c", "log|a.c", "get|a.c"), leak(2*mib, "grow|a.c", "log|a.c", "put|a.c")))[0].Leaks
	require.Len(t, leaks, 2)
	assert.Equal(t, "5.0 MiB, growing", leaks[0].Headline)
	assert.Equal(t, []string{"log (a.c:2)", "get (a.c:2)"}, leaks[0].From)
}

func TestItFitsAnyScreenAndKeepsTheLargestLeak(t *testing.T) {
	var processes []report.Process
	for range 10 {
		p := growing()
		for i := range 30 {
			p.Leaks = append(p.Leaks, leak(int64(mib-i), append([]string{fmt.Sprintf("cause%d|a.c", i)}, strings.Fields(strings.Repeat("é"+strings.Repeat("x", 200)+" b ", 20))...)...))
		}
		p.Advice = []string{strings.Repeat("Try this. ", 100)}
		processes = append(processes, p)
	}
	for _, screen := range []Screen{{80, 24}, {40, 15}, {200, 60}} {
		lines := of(processes...).Lines(screen)
		assert.LessOrEqual(t, len(lines), screen.Rows)
		assert.Contains(t, lines, "   at   cause0  a.c:2")
		for _, line := range lines {
			require.LessOrEqual(t, utf8.RuneCountInString(line), screen.Columns)
		}
	}
}

func TestAFewBlocksThatWereLostOnceAreNoAlarm(t *testing.T) {
	s := of(growing(report.Leak{Bytes: 840, Evidence: "lost"}))
	assert.False(t, s.IsOfNote())
	assert.Contains(t, string(s.Text(Screen{})), "A scan found 840 B of lost blocks")
}

func TestOnlySourceFilesAreRead(t *testing.T) {
	dir, sources := t.TempDir(), &Sources{}
	for _, name := range []string{"shadow", "a.c"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("one\ntwo\n"), 0o600))
	}
	require.NoError(t, os.Symlink("shadow", filepath.Join(dir, "link.c")))
	for name, want := range map[string]string{"shadow": "", "link.c": "", "missing.c": "", "a.c": "2 | two   (the file is newer than the recording)"} {
		assert.Equal(t, want, sources.line(&frames("f|" + filepath.Join(dir, name))[0], time.Unix(1, 0)), name)
	}
}

func TestTheGatePassesOnlyWhatIsKnownToBeWithinIt(t *testing.T) {
	exited := func(lost *int64, leaks ...report.Leak) report.Process {
		p := growing(leaks...)
		p.LostBytes, p.Metrics = lost, append(p.Metrics, profile.Metric{Name: profile.ProcessEnds, Part: string(profile.EndExit), Int: 1})
		return p
	}
	flat, brief, lost := growing(), growing(), leak(2*mib)
	lost.Evidence = "lost"
	flat.Metrics, brief.Metrics, brief.BytesPerSecond = nil, nil, nil
	for name, c := range map[string]struct {
		status    int
		processes []report.Process
	}{
		"a leak":                   {3, []report.Process{growing(leak(2 * mib))}},
		"two small ones":           {3, []report.Process{exited(new(int64(mib))), exited(new(int64(1)))}},
		"a leak beside a doubt":    {3, []report.Process{brief, exited(new(int64(2 * mib)))}},
		"growth without a verdict": {4, []report.Process{growing()}},
		"too brief":                {4, []report.Process{brief}},
		"an exit without a scan":   {4, []report.Process{exited(new(int64)), exited(nil)}},
		"lost before such an exit": {3, []report.Process{exited(nil, lost)}},
		"kept until such an exit":  {4, []report.Process{exited(nil, leak(2*mib))}},
		"nothing recorded":         {4, nil},
		"a table that is kept":     {0, []report.Process{exited(new(int64(mib)), leak(9*mib))}},
		"no more growth":           {0, []report.Process{flat}},
	} {
		status, why := Gate(c.processes, mib)
		assert.Equal(t, c.status, status, "%s: %s", name, why)
	}
}
