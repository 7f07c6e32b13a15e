package report

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// maxLineBytes is far above any request of ours, and stops a file with no line
// ends from filling memory.
const maxLineBytes = 256 << 20

// maxLineObjects bounds what a line decodes to, at some hundred bytes for each "{}".
const maxLineObjects = 4 << 20

// ErrCut means that a recording ends in the middle of a line, as it does while
// it is being written. Everything before that line has been read.
var ErrCut = errors.New("the last line is cut short")

// A Sink takes the requests of a recording.
type Sink interface {
	AddProfiles(pprofile.Profiles) error
	AddMetrics(pmetric.Metrics) error
}

// Scan reads OTLP as JSON lines, gzipped or not, one line at a time. It passes
// over blank lines, logs and traces. Its errors name the line.
func Scan(input io.Reader, sink Sink) error {
	text, err := decompress(input)
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxLineBytes)
	// A line that fails to parse is only a cut one if nothing follows it.
	var cut error
	number := 0
	for lines.Scan() {
		number++
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		if cut != nil {
			return cut
		}
		if bytes.Count(line, []byte("{")) > maxLineObjects {
			return fmt.Errorf("line %d: it has more than %d objects", number, maxLineObjects)
		}
		if err := scanLine(line, sink); err != nil {
			err = fmt.Errorf("line %d: %w", number, err)
			if !endsEarly(line) {
				return err
			}
			cut = err
		}
	}
	switch err := lines.Err(); {
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d: %w", number+1, err)
	case err != nil || cut != nil:
		return fmt.Errorf("line %d: %w", max(number, 1), ErrCut)
	}
	return nil
}

func decompress(input io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(input)
	// An error here comes up again when the first line is read.
	magic, _ := buffered.Peek(2)
	switch string(magic) {
	case "\x1f\x8b":
		text, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("read the gzip header: %w", err)
		}
		return text, nil
	case "\xff\xfe", "\xfe\xff":
		return nil, errors.New("line 1: the text is UTF-16: save it as UTF-8")
	}
	return buffered, nil
}

// endsEarly reports whether line is the start of a JSON object.
func endsEarly(line []byte) bool {
	return line[0] == '{' && errors.Is(json.NewDecoder(bytes.NewReader(line)).Decode(new(present)), io.ErrUnexpectedEOF)
}

// present records that a JSON field exists, without keeping its value.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

func scanLine(line []byte, sink Sink) error {
	const want = "want OTLP as JSON, one request on each line, as the file exporter writes with `format: json`"
	var has struct{ ResourceProfiles, ResourceMetrics, ResourceLogs, ResourceSpans present }
	if err := json.Unmarshal(line, &has); err != nil {
		return fmt.Errorf("not a JSON object (%s): %w", want, err)
	}
	switch {
	case bool(has.ResourceProfiles):
		data, err := (&pprofile.JSONUnmarshaler{}).UnmarshalProfiles(line)
		if err != nil {
			return fmt.Errorf("decode profiles: %w", err)
		}
		return sink.AddProfiles(data)
	case bool(has.ResourceMetrics):
		data, err := (&pmetric.JSONUnmarshaler{}).UnmarshalMetrics(line)
		if err != nil {
			return fmt.Errorf("decode metrics: %w", err)
		}
		return sink.AddMetrics(data)
	case bool(has.ResourceLogs || has.ResourceSpans):
		return nil
	}
	return fmt.Errorf("neither profiles nor metrics (%s)", want)
}
