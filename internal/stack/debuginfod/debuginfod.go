// Package debuginfod downloads debug files by their build ids, in the background. Its cache is laid out like /usr/lib/debug,
// so it is searched like any other debug directory.
package debuginfod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
)

const (
	// retryAfter is how soon a build id is asked for again.
	retryAfter = time.Hour
	// A server has answerPatience to begin its answer, and downloadPatience for all of it.
	answerPatience, downloadPatience = time.Minute, 15 * time.Minute
	// maxQueued bounds the ids that wait, and maxRemembered those that have been asked for.
	maxQueued, maxRemembered = 256, 4096
)

var (
	buildID     = regexp.MustCompile(`^[0-9a-f]{4,128}$`)
	errNotThere = errors.New("the server does not have it")
)

// Options configures a Client.
type Options struct {
	// URLs are asked in their order.
	URLs []string
	// Directory is the cache, and MaxBytes the most that it may hold.
	Directory string
	MaxBytes  int64
	Log       *zap.Logger
}

// Client is safe for concurrent use.
type Client struct {
	options Options
	http    http.Client
	queue   chan string
	stop    context.CancelFunc
	worker  sync.WaitGroup
	// warned has the servers of which a failure has been logged, since they last answered. It is the worker's.
	warned map[string]bool

	mu      sync.Mutex
	asked   *lru.Cache[string, *request]
	pending int
}

type request struct {
	at         time.Time
	hasArrived bool
}

// Start asks nothing yet. The caller must Close the client.
func Start(o Options) *Client {
	ctx, stop := context.WithCancel(context.Background())
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: answerPatience, TLSHandshakeTimeout: answerPatience, DisableKeepAlives: true}
	c := &Client{options: o, http: http.Client{Transport: transport, Timeout: downloadPatience}, queue: make(chan string, maxQueued), stop: stop, warned: map[string]bool{}}
	c.asked, _ = lru.New[string, *request](maxRemembered) // It fails only for a size of 0.
	c.worker.Go(func() {
		for {
			select {
			case id := <-c.queue:
				c.settle(id, c.fetch(ctx, id))
			case <-ctx.Done():
				return
			}
		}
	})
	return c
}

// Want has a file downloaded, unless it has been asked for lately. It never waits. It returns when the file arrived, or else zero.
func (c *Client) Want(id string) (arrived time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r, known := c.asked.Get(id); known && time.Since(r.at) < retryAfter {
		if r.hasArrived {
			return r.at
		}
	} else if buildID.MatchString(id) && len(c.queue) < maxQueued {
		c.asked.Add(id, &request{at: time.Now()})
		c.pending++
		c.queue <- id
	}
	return arrived
}

func (c *Client) settle(id string, hasArrived bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked.Add(id, &request{time.Now(), hasArrived})
	c.pending--
}

// Await returns when nothing is being downloaded, or after the limit.
func (c *Client) Await(limit time.Duration) {
	isBusy := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.pending > 0
	}
	for deadline := time.Now().Add(limit); isBusy() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}

// Close gives up what is being downloaded.
func (c *Client) Close() {
	c.stop()
	c.worker.Wait()
}

func (c *Client) fetch(ctx context.Context, id string) bool {
	for _, server := range c.options.URLs {
		err := c.download(ctx, server, id)
		hasFailed := err != nil && !errors.Is(err, errNotThere)
		if address, _ := url.Parse(server); hasFailed && !c.warned[server] && ctx.Err() == nil {
			c.options.Log.Warn("Cannot get a debug file from debuginfod, so frames may lack names",
				zap.String("server", address.Redacted()), zap.String("build_id", id), zap.Error(err))
		}
		c.warned[server] = hasFailed || c.warned[server] && err != nil
		if err == nil {
			return true
		}
	}
	return false
}

func (c *Client) download(ctx context.Context, server, id string) error {
	address, err := url.JoinPath(server, "buildid", id, "debuginfo")
	if err != nil {
		return err
	}
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	answer, err := c.http.Do(get)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	switch answer.StatusCode {
	case http.StatusOK:
		return c.store(id, answer.Body, answer.ContentLength)
	case http.StatusNotFound:
		return errNotThere
	}
	return fmt.Errorf("the server answered %q", answer.Status)
}

// store is given a size of -1 if that is not known. A file gets its name only once it has been checked.
func (c *Client) store(id string, content io.Reader, size int64) error {
	most, final := c.options.MaxBytes/2, filepath.Join(c.options.Directory, ".build-id", id[:2], id[2:]+".debug")
	tooLarge := fmt.Errorf("it has more than %d bytes, which is half of limits.debuginfod_bytes", most)
	if size > most {
		return tooLarge
	} else if size < 0 {
		size = most
	}
	if err := trim(c.options.Directory, c.options.MaxBytes-size); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(final), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(final), "*.partial.debug")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	written, err := io.Copy(file, io.LimitReader(content, size+1))
	if err != nil {
		return err
	} else if written > size {
		return tooLarge
	}
	f, err := elffile.FromReader(file, uint64(written))
	if err != nil {
		return err
	}
	if theirs, _, _ := f.IDs(); theirs != id {
		return fmt.Errorf("the server sent the file of build id %q", theirs)
	}
	return errors.Join(file.Sync(), os.Rename(file.Name(), final))
}
