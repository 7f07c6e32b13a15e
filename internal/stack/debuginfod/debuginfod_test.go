package debuginfod

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ebpfprof/ebpfprof/internal/testutil/elftest"
)

func fileOf(t *testing.T, id string) []byte {
	return elftest.Read(t, elftest.Build(t, "gcc -shared -Wl,--build-id=0x"+id+" OUT -x c /dev/null"))
}

func serve(t *testing.T, answer http.HandlerFunc) string {
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	return server.URL
}

func start(t *testing.T, o Options) (*Client, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	o.Log = zap.New(core)
	c := Start(o)
	t.Cleanup(c.Close)
	return c, logs
}

func gets(c *Client, id string) bool {
	c.Want(id)
	c.Await(time.Minute)
	return !c.Want(id).IsZero()
}

func cached(t *testing.T, directory string) []string {
	names, err := filepath.Glob(directory + "/.build-id/*/*")
	require.NoError(t, err)
	for i := range names {
		names[i] = filepath.Base(names[i])
	}
	return names
}

func TestAServerThatIsWrongCostsOneWarningAndTheNextIsAsked(t *testing.T) {
	right, other := fileOf(t, "aa01"), fileOf(t, "bb02")
	gone := httptest.NewServer(nil)
	gone.Close()
	for said, url := range map[string]string{
		`build id "bb02"`: serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(other) }),
		"not a valid ELF": serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) }),
		"more than":       serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20)) }),
		"503":             serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }),
		"refused":         strings.Replace(gone.URL, "//", "//user:secret@", 1),
		"unexpected EOF": serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(right)))
			_, _ = w.Write(right[:len(right)-9])
		}),
	} {
		var asked atomic.Int32
		good := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1); r.URL.Path == "/buildid/aa01/debuginfo" {
				_, _ = w.Write(right)
			} else {
				http.NotFound(w, r)
			}
		})
		directory := t.TempDir()
		c, logs := start(t, Options{URLs: []string{url, good + "/"}, Directory: directory, MaxBytes: 1 << 20})
		assert.True(t, gets(c, "aa01"), said)
		for _, id := range []string{"cc03", "cc03", "../x"} {
			assert.False(t, gets(c, id), said)
		}
		assert.EqualValues(t, 2, asked.Load(), said)
		assert.Equal(t, right, elftest.Read(t, directory+"/.build-id/aa/01.debug"))
		assert.Equal(t, []string{"01.debug"}, cached(t, directory))
		require.Equal(t, 1, logs.Len(), said)
		assert.Contains(t, fmt.Sprint(logs.All()[0].ContextMap()), said)
		assert.NotContains(t, fmt.Sprint(logs.All()[0].ContextMap()), "secret")
	}
}

func TestAServerThatHangsHoldsNothingUp(t *testing.T) {
	reached := make(chan struct{})
	c, logs := start(t, Options{Directory: t.TempDir(), MaxBytes: 1 << 20, URLs: []string{serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/0000/") {
			close(reached)
		}
		<-r.Context().Done()
	})}})
	for i := range 2 * maxQueued {
		assert.Zero(t, c.Want(fmt.Sprintf("%04x", i)))
	}
	<-reached
	c.Close()
	assert.Zero(t, logs.Len())
}

func TestTheOldestFilesMakeRoomButNeverThoseOfOthers(t *testing.T) {
	files := map[string][]byte{"aa01": fileOf(t, "aa01"), "aa02": fileOf(t, "aa02"), "aa03": fileOf(t, "aa03")}
	o := Options{Directory: t.TempDir(), MaxBytes: int64(len(files["aa01"])) * 5 / 2, URLs: []string{serve(t, func(w http.ResponseWriter, r *http.Request) {
		file := files[strings.Split(r.URL.Path, "/")[2]]
		w.Header().Set("Content-Length", fmt.Sprint(len(file)))
		_, _ = w.Write(file)
	})}}
	c, _ := start(t, o)
	require.True(t, gets(c, "aa01"))
	require.NoError(t, os.Chtimes(o.Directory+"/.build-id/aa/01.debug", time.Time{}, time.Unix(1, 0)))
	require.True(t, gets(c, "aa02") && gets(c, "aa03"))
	assert.Equal(t, []string{"02.debug", "03.debug"}, cached(t, o.Directory))

	require.NoError(t, os.Remove(filepath.Join(o.Directory, marker)))
	c, logs := start(t, o)
	assert.False(t, gets(c, "aa01"))
	assert.Equal(t, []string{"02.debug", "03.debug"}, cached(t, o.Directory))
	assert.Contains(t, fmt.Sprint(logs.All()[0].ContextMap()), "has other debug files")
}
