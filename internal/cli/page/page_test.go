package page

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
	"github.com/ebpfprof/ebpfprof/internal/cli/summary"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// graph takes each stack as its frames from the root on, with semicolons between them.
func graph(typeName string, stacks map[string]int64) Graph {
	p, frames := &pprof.Profile{SampleType: []*pprof.ValueType{{Type: typeName, Unit: "bytes"}}}, map[string]*pprof.Location{}
	for stack, value := range stacks {
		sample := &pprof.Sample{Value: []int64{value}}
		for name := range strings.SplitSeq(stack, ";") {
			if frames[name] == nil {
				function := &pprof.Function{ID: uint64(len(frames) + 1), Name: name}
				frames[name] = &pprof.Location{ID: function.ID, Line: []pprof.Line{{Function: function}}}
				p.Function, p.Location = append(p.Function, function), append(p.Location, frames[name])
			}
			sample.Location = append([]*pprof.Location{frames[name]}, sample.Location...)
		}
		p.Sample = append(p.Sample, sample)
	}
	return Graph{Profile: p, Caption: "About " + typeName}
}

// browser is headless Chromium. It fails the test if a page asks for anything but itself, or throws.
type browser struct {
	testing.TB
	ctx      context.Context
	file     string
	requests atomic.Int32
}

func newBrowser(t testing.TB, p *Page) *browser {
	text, err := p.HTML()
	require.NoError(t, err)
	b := &browser{TB: t, file: filepath.Join(t.TempDir(), "report.html")}
	require.NoError(t, os.WriteFile(b.file, text, 0o600))
	// The browser itself is to look nothing up either.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WindowSize(1280, 800), chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, stop = context.WithTimeout(ctx, time.Minute)
	t.Cleanup(stop)
	b.ctx, stop = chromedp.NewContext(ctx)
	requests, exceptions := chromedp.Events(b.ctx, network.RequestWillBeSent), chromedp.Events(b.ctx, runtime.ExceptionThrown)
	var listening sync.WaitGroup
	listening.Go(func() {
		for e, err := range requests {
			if err == nil && !strings.HasPrefix(e.Request.URL, "data:") {
				b.requests.Add(1)
				assert.Contains(t, e.Request.URL, "file://"+b.file)
			}
		}
	})
	listening.Go(func() {
		for e, err := range exceptions {
			assert.Error(t, err, "the page has thrown %+v", e.ExceptionDetails)
		}
	})
	t.Cleanup(func() {
		stop()
		listening.Wait()
		assert.Positive(t, b.requests.Load(), "the page itself is a request")
	})
	return b
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, actions...))
}

func (b *browser) open() { b.do(chromedp.Navigate("file://"+b.file), await("body.ready")) }

func await(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.WaitReady(selector) }

func (b *browser) texts(selector string) []string {
	texts, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.textContent)", selector)))
	require.NoError(b, err)
	return texts
}

func TestZoomSearchAndTheChoiceOfAType(t *testing.T) {
	b := newBrowser(t, &Page{Graphs: []Graph{
		graph("leak_space", map[string]int64{"main;serve;keep": 600, "main;serve;parse": 200, "main;load;table": 200}),
		graph("inuse_space", map[string]int64{"main;cache": 1}), graph("lost_space", nil),
	}})
	b.open()
	assert.ElementsMatch(t, []string{"root", "main", "serve", "keep", "parse", "load", "table"}, b.texts(".boxtext"))

	b.do(chromedp.SendKeys(chromedp.CSS("#search"), "^pa|^ta"), await(".hilite"))
	assert.ElementsMatch(t, []string{"parse", "table"}, b.texts(".hilite"))

	b.do(chromedp.Click(`//div[text()="load"]`), await(".separator"))
	assert.ElementsMatch(t, []string{"root", "main", "load", "table"}, b.texts(".boxtext"))

	b.do(chromedp.Click(chromedp.CSS(`nav a[data-type="inuse_space"]`)), await(`.ready [data-type="inuse_space"][aria-current]`))
	assert.Equal(t, []string{"root", "main", "cache"}, b.texts(".boxtext"))
	assert.Equal(t, []string{"About inuse_space"}, b.texts("#caption"))
}

func TestHostileNamesStayText(t *testing.T) {
	const name = `</script></pre>"'><img src=http://127.0.0.1:1/ onerror=alert(1)><!--<script>`
	readings := []report.Reading{{Time: time.Unix(1, 0)}, {Time: time.Unix(2, 0), Bytes: map[profile.Region]int64{profile.RegionMalloc: 2048}}}
	b := newBrowser(t, &Page{
		Title: name, About: []string{name}, Text: name, Graphs: []Graph{graph(name, map[string]int64{name: 1})},
		Findings: summary.Summary{{Headline: name, Notes: []string{name}, History: readings, Leaks: []summary.Leak{{Headline: name, At: name, Source: name, Stack: []string{name}}}}},
	})
	b.open()
	assert.Empty(t, b.texts("img"))
	for _, selector := range []string{"h1", "h2", "li strong", "code", "nav a", "section > pre"} {
		assert.Equal(t, []string{name}, b.texts(selector), selector)
	}
	assert.Contains(t, b.texts(".boxtext")[1], "onerror=alert(1)>")
	assert.Equal(t, []string{"malloc 2.0 KiB"}, b.texts("figure li"))
}

func TestADifferenceShowsWhatHasGrownAndShrunk(t *testing.T) {
	b := newBrowser(t, &Page{Graphs: []Graph{graph("leak_space", map[string]int64{"fixed": -500, "new": 500})}})
	b.open()
	assert.Equal(t, []string{"fixed"}, b.texts(".boxbg:has(.negative)"))
	assert.Equal(t, []string{"new"}, b.texts(".boxbg:has(.positive)"))
}

// BenchmarkOpening gives the time until a page with 50,000 stacks of 21 frames is drawn.
func BenchmarkOpening(b *testing.B) {
	stacks, random := map[string]int64{}, rand.New(rand.NewPCG(1, 2))
	for len(stacks) < 50_000 {
		stack := "main"
		for depth := range 20 {
			stack += fmt.Sprintf(";function_%d_%d", depth, random.IntN(1+depth*depth))
		}
		stacks[stack] = 1 + random.Int64N(1000)
	}
	chromium := newBrowser(b, &Page{Graphs: []Graph{graph("leak_space", stacks)}})
	for b.Loop() {
		chromium.open()
	}
	require.NotEmpty(b, chromium.texts(".boxtext"))
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s")
}
