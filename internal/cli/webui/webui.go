// Package webui serves pprof's web interface for a profile.
package webui

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// Listen takes a port, or a host and a port. Without a host it listens on loopback.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	if _, err := strconv.Atoi(address); err == nil {
		address = ":" + address
	}
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	return (&net.ListenConfig{}).Listen(ctx, "tcp", address)
}

// Serve returns when ctx ends. It passes pprof's complaints to warn.
func Serve(ctx context.Context, listener net.Listener, p *profile.Profile, warn func(string)) error {
	return withPages(p, warn, func(pages map[string]http.Handler) error {
		server := &http.Server{Handler: handler(listener.Addr(), pages), ReadHeaderTimeout: 10 * time.Second}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
}

// FlameGraph returns that page of the interface. Its frames are lines, or else functions.
func FlameGraph(p *profile.Profile, byLine bool) ([]byte, error) {
	address, answer := "/flamegraph?g=functions", httptest.NewRecorder()
	if byLine {
		address = "/flamegraph?g=lines"
	}
	err := withPages(p, func(string) {}, func(pages map[string]http.Handler) error {
		if pages["/flamegraph"].ServeHTTP(answer, httptest.NewRequest(http.MethodGet, address, nil)); answer.Code != http.StatusOK {
			return errors.New(answer.Body.String())
		}
		return nil
	})
	return answer.Body.Bytes(), err
}

func withPages(p *profile.Profile, warn func(string), use func(pages map[string]http.Handler) error) error {
	return driver.PProf(&driver.Options{
		Flagset:    flags{flag.NewFlagSet("pprof", flag.ContinueOnError)},
		Fetch:      fetcher{p},
		Obj:        noBinaries{},
		UI:         console{warn},
		HTTPServer: func(args *driver.HTTPServerArgs) error { return use(args.Handlers) },
	})
}

// handler refuses other host names on loopback, since a web page can point its own
// name there to read the answers.
func handler(address net.Addr, pages map[string]http.Handler) http.Handler {
	tcp, ok := address.(*net.TCPAddr)
	onLoopback := ok && tcp.IP.IsLoopback()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = r.Host
		}
		// pprof's own server has the pages under /ui.
		switch page := pages[strings.TrimPrefix(r.URL.Path, "/ui")]; {
		case onLoopback && host != "localhost" && net.ParseIP(host) == nil:
			http.Error(w, "Open this page as localhost, or by its address.", http.StatusForbidden)
		case page == nil:
			http.NotFound(w, r)
		default:
			page.ServeHTTP(w, r)
		}
	})
}

type fetcher struct{ profile *profile.Profile }

// Fetch names no source, so that pprof does not save a copy.
func (f fetcher) Fetch(string, time.Duration, time.Duration) (*profile.Profile, string, error) {
	return f.profile, "", nil
}

// noBinaries keeps pprof from running binutils on whatever has a target's path here.
type noBinaries struct{}

var errNoBinaries = errors.New("a recording has no machine code")

func (noBinaries) Open(string, uint64, uint64, uint64, string) (driver.ObjFile, error) {
	return nil, errNoBinaries
}

func (noBinaries) Disasm(string, uint64, uint64, bool) ([]driver.Inst, error) {
	return nil, errNoBinaries
}

// flags is pprof's command line.
type flags struct{ *flag.FlagSet }

func (f flags) StringList(name, value, usage string) *[]*string {
	return &[]*string{f.String(name, value, usage)}
}

func (flags) ExtraUsage() string   { return "" }
func (flags) AddExtraUsage(string) {}

func (f flags) Parse(func()) []string {
	// The address only chooses the web interface: the listener is ours.
	_ = f.FlagSet.Parse([]string{"-http=localhost:0", "-symbolize=none", "recording"})
	return f.Args()
}

type console struct{ warn func(string) }

func (console) ReadLine(string) (string, error)     { return "", io.EOF }
func (console) Print(...any)                        {}
func (c console) PrintErr(args ...any)              { c.warn(fmt.Sprint(args...)) }
func (console) IsTerminal() bool                    { return false }
func (console) WantBrowser() bool                   { return false }
func (console) SetAutoComplete(func(string) string) {}
