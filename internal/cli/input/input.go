// Package input reads the files in which people have profiles: what the collector's file exporter
// writes in any of its forms, OTLP from other producers, and pprof files.
package input

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"
	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// maxRequestBytes is far above any request of ours, and stops a file with no line ends from filling memory.
const maxRequestBytes = 256 << 20

const gzipMagic, zstdMagic = "\x1f\x8b", "\x28\xb5\x2f\xfd"

// A Sink takes the requests of a recording.
type Sink interface {
	AddProfiles(pprofile.Profiles) error
	AddMetrics(pmetric.Metrics) error
}

// NoRecordingError says what a file is instead.
type NoRecordingError string

func (e NoRecordingError) Error() string { return string(e) }

// ErrEmpty is that of a file with nothing in it.
const ErrEmpty NoRecordingError = "it is empty"

// reader reads one file.
type reader struct {
	sink Sink
	// taken counts the requests that the sink has got, and others those of logs and traces.
	taken, others int
	// damage says what has been left out.
	damage []string
}

// Read passes all requests of a file to sink, one at a time. It returns what was damaged, and so left out.
func Read(file io.Reader, sink Sink) (damage []string, _ error) {
	plain, err := decompress(bufio.NewReader(file))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	content := bufio.NewReaderSize(plain, 64<<10)
	peeked, err := content.Peek(512)
	if len(peeked) == 0 && !errors.Is(err, io.EOF) {
		return nil, err
	}
	start, r := bytes.Clone(peeked), &reader{sink: sink}
	switch kind := http.DetectContentType(start); {
	case strings.Contains(kind, "utf-16"):
		return nil, NoRecordingError("the text is UTF-16: save it as UTF-8")
	case strings.HasPrefix(kind, "text/") || bytes.HasPrefix(start, []byte("{")):
		err = r.readText(content, start)
	case isLengthOfRequest(start):
		err = r.readWithLengths(content)
	case kindOfFile(start) != "":
		err = nil
	default:
		err = r.readWhole(content)
	}
	switch {
	case err != nil || r.taken > 0:
		return r.damage, err
	case r.others > 0:
		return nil, NoRecordingError("it has only logs or traces, and no profiles or metrics")
	case len(bytes.TrimSpace(withoutMark(start))) == 0 && len(r.damage) == 0:
		return nil, ErrEmpty
	}
	return nil, NoRecordingError(describe(start, r.damage))
}

func decompress(file *bufio.Reader) (io.ReadCloser, error) {
	// An error here comes up again when the file is read.
	switch magic, _ := file.Peek(len(zstdMagic)); {
	case bytes.HasPrefix(magic, []byte(gzipMagic)):
		plain, err := gzip.NewReader(file)
		if err != nil {
			return nil, fmt.Errorf("read the gzip header: %w", err)
		}
		return plain, nil
	case string(magic) == zstdMagic:
		return unzstd(file)
	}
	return io.NopCloser(file), nil
}

func unzstd(packed io.Reader) (io.ReadCloser, error) {
	plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxRequestBytes))
	if err != nil {
		return nil, err
	}
	return plain.IOReadCloser(), nil
}

// readAll refuses more than a request may have.
func readAll(from io.Reader) ([]byte, error) {
	all, err := io.ReadAll(io.LimitReader(from, maxRequestBytes+1))
	if len(all) > maxRequestBytes {
		return nil, fmt.Errorf("it has more than %d MiB in one piece", maxRequestBytes>>20)
	}
	return all, err
}

// undecodableError is that of a request which costs only itself.
type undecodableError struct{ error }

func (r *reader) addProfiles(data pprofile.Profiles, err error) error {
	if err != nil {
		return undecodableError{fmt.Errorf("decode profiles: %w", err)}
	}
	r.taken++
	return r.sink.AddProfiles(data)
}

func (r *reader) addMetrics(data pmetric.Metrics, err error) error {
	if err != nil {
		return undecodableError{fmt.Errorf("decode metrics: %w", err)}
	}
	r.taken++
	return r.sink.AddMetrics(data)
}

// tally counts the requests that could not be decoded.
type tally struct {
	count, first int
	cause        error
}

// add returns the errors that are of another kind. unit is "line" or "request".
func (t *tally) add(unit string, number int, err error) error {
	if err == nil {
		return nil
	} else if !errors.As(err, new(undecodableError)) {
		return fmt.Errorf("%s %d: %w", unit, number, err)
	}
	if t.count++; t.count == 1 {
		t.first, t.cause = number, err
	}
	return nil
}

func (t *tally) damage(unit string) []string {
	switch t.count {
	case 0:
		return nil
	case 1:
		return []string{fmt.Sprintf("1 %s is damaged, and was left out: %[1]s %d: %v", unit, t.first, t.cause)}
	}
	return []string{fmt.Sprintf("%d %ss are damaged, and were left out; the first is %[2]s %d: %v", t.count, unit, t.first, t.cause)}
}

// isHopeless spares reading all of a large file of the wrong kind.
func (r *reader) isHopeless(t *tally) bool { return t.count >= 100 && r.taken+r.others == 0 }
