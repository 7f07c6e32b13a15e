// Golibraries uses a library with a known leak, which its argument names. The versions in go.mod
// are those that leak, so they must not be updated.
package main

import (
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	_ "net/http/pprof" // Without a reader of the heap profile, the linker turns it off.
	"os"
	"runtime"
	"runtime/metrics"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
	"github.com/mattn/go-sqlite3"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/sdk/metric"
)

// A use has the two things that a service does with a library, 100 times a second.
type use struct {
	leak func(tick int)
	// harmless is repeated in a busy service.
	harmless func()
}

var uses = map[string]func() use{
	"promhttp": prometheusMiddleware,
	"otelhttp": openTelemetryMiddleware,
	"lru":      cachePerConnection,
	"sqlite":   tracedStatements,
}

func serve(handler http.Handler, method, userAgent string) {
	request, err := http.NewRequest(method, "/", http.NoBody)
	if err != nil {
		log.Fatal(err)
	}
	request.Header.Set("User-Agent", userAgent)
	handler.ServeHTTP(httptest.NewRecorder(), request)
}

// Each method that a client makes up becomes a series.
func prometheusMiddleware() use {
	durations := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "request_seconds"}, []string{"method"})
	handler := promhttp.InstrumentHandlerDuration(durations, http.NotFoundHandler())
	return use{
		leak: func(tick int) {
			for i := range 10 {
				serve(handler, fmt.Sprintf("M%d-%d", tick, i), "browser")
			}
		},
		harmless: func() { serve(handler, http.MethodGet, "browser") },
	}
}

// Each user agent becomes a series.
func openTelemetryMiddleware() use {
	provider := metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))
	handler := otelhttp.NewHandler(http.NotFoundHandler(), "serve", otelhttp.WithMeterProvider(provider))
	return use{
		leak: func(tick int) {
			for i := range 8 {
				serve(handler, http.MethodGet, fmt.Sprintf("app/%d.%d", tick, i))
			}
		},
		harmless: func() { serve(handler, http.MethodGet, "browser") },
	}
}

// Each cache starts a goroutine that cannot be stopped, and that keeps the cache alive.
func cachePerConnection() use {
	shared := expirable.NewLRU[int, []byte](1, nil, time.Hour)
	return use{
		leak:     func(tick int) { expirable.NewLRU[int, int](100, nil, 24*time.Hour).Add(tick, tick) },
		harmless: func() { shared.Add(0, make([]byte, 1000)) },
	}
}

// The text of each traced statement is expanded in the C heap, and never freed.
func tracedStatements() use {
	sql.Register("traced", &sqlite3.SQLiteDriver{ConnectHook: func(connection *sqlite3.SQLiteConn) error {
		return connection.SetTrace(&sqlite3.TraceConfig{
			Callback: func(sqlite3.TraceInfo) int { return 0 }, EventMask: sqlite3.TraceStmt, WantExpandedSQL: true,
		})
	}})
	measurer := func(driver string) func(text string) {
		database, err := sql.Open(driver, ":memory:")
		if err != nil {
			log.Fatal(err)
		}
		return func(text string) {
			var length int
			if err := database.QueryRow("SELECT length(?)", text).Scan(&length); err != nil {
				log.Fatal(err)
			}
		}
	}
	traced, plain, document := measurer("traced"), measurer("sqlite3"), strings.Repeat("text", 2000)
	return use{
		leak:     func(int) { traced(document) },
		harmless: func() { plain("text") },
	}
}

// liveBytes returns the heap that the last collection kept, and the goroutines' stacks.
func liveBytes() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

func main() {
	if len(os.Args) != 2 || uses[os.Args[1]] == nil {
		log.Fatal("usage: golibraries USE")
	}
	u, busy := uses[os.Args[1]](), os.Getenv("LOAD") == "busy"
	runtime.GC()
	before, ticker := liveBytes(), time.NewTicker(10*time.Millisecond)
	for tick := 0; ; tick++ {
		<-ticker.C
		u.leak(tick)
		if tick%25 == 0 {
			fmt.Println("leaked", liveBytes()-before)
		}
		for i := 0; busy && i < 5; i++ {
			u.harmless()
		}
	}
}
