package input

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.opentelemetry.io/collector/pdata/pmetric"
	"go.opentelemetry.io/collector/pdata/pprofile"
)

// maxObjects bounds what a request decodes to, at some hundred bytes for each "{}".
const maxObjects = 4 << 20

// How the file exporter begins a request. A string in JSON cannot hold these, as its quotes are escaped.
const (
	requestStart  = `{"resource`
	profilesStart = requestStart + `Profiles":`
	metricsStart  = requestStart + `Metrics":`
)

func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\uFEFF")) }

// readText reads OTLP as JSON: a request on each line, or one that is spread over the whole file.
func (r *reader) readText(text io.Reader, start []byte) error {
	if first, _, _ := bytes.Cut(bytes.TrimSpace(withoutMark(start)), []byte("\n")); string(bytes.TrimSpace(first)) == "{" {
		return r.readIndented(text)
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxRequestBytes)
	// A line that ends early is torn if another follows it, and otherwise still being written.
	var torn tally
	var unfinished error
	number, unfinishedAt := 0, 0
	for lines.Scan() && !r.isHopeless(&torn) {
		number++
		for line := bytes.TrimSpace(withoutMark(lines.Bytes())); len(line) > 0; {
			var request []byte
			request, line = cutRequest(line)
			_ = torn.add("line", unfinishedAt, unfinished)
			unfinished = nil
			if err := r.addJSON(request); errors.As(err, new(undecodableError)) && endsEarly(request) {
				unfinished, unfinishedAt = undecodableError{errors.New("it is cut short")}, number
			} else if err := torn.add("line", number, err); err != nil {
				return err
			}
		}
	}
	r.damage = torn.damage("line")
	switch err := lines.Err(); {
	case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("line %d: %w", number+1, err)
	case err != nil || unfinished != nil:
		r.damage = append(r.damage, fmt.Sprintf("line %d: the last line is cut short, and was left out", max(number, 1)))
	}
	return nil
}

// cutRequest parts a torn request from the next one, which a writer puts on the same line once the disk has room again.
func cutRequest(line []byte) (request, rest []byte) {
	for at := 1; ; at++ {
		next := bytes.Index(line[at:], []byte(requestStart))
		if next < 0 {
			return line, nil
		}
		if at += next; bytes.HasPrefix(line[at:], []byte(profilesStart)) || bytes.HasPrefix(line[at:], []byte(metricsStart)) {
			return line[:at], line[at:]
		}
	}
}

func (r *reader) readIndented(text io.Reader) error {
	all, err := readAll(text)
	if err != nil {
		return err
	}
	var torn tally
	requests := json.NewDecoder(bytes.NewReader(withoutMark(all)))
	for number := 1; err == nil && requests.More(); number++ {
		var request json.RawMessage
		if err := requests.Decode(&request); err != nil {
			_ = torn.add("request", number, undecodableError{fmt.Errorf("it and what follows are not JSON: %w", err)})
			break
		}
		err = torn.add("request", number, r.addJSON(request))
	}
	r.damage = torn.damage("request")
	return err
}

// endsEarly reports whether text is the start of a JSON object.
func endsEarly(text []byte) bool {
	return text[0] == '{' && errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(new(present)), io.ErrUnexpectedEOF)
}

// present records that a JSON field exists, without keeping its value.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

func (r *reader) addJSON(request []byte) error {
	if bytes.Count(request, []byte("{")) > maxObjects {
		return fmt.Errorf("it has more than %d objects", maxObjects)
	}
	var has struct{ ResourceProfiles, ResourceMetrics, ResourceLogs, ResourceSpans present }
	has.ResourceProfiles = present(bytes.HasPrefix(request, []byte(profilesStart)))
	has.ResourceMetrics = present(bytes.HasPrefix(request, []byte(metricsStart)))
	if !has.ResourceProfiles && !has.ResourceMetrics {
		if err := json.Unmarshal(request, &has); err != nil {
			return undecodableError{errors.New("it is not a JSON object")}
		}
	}
	switch {
	case bool(has.ResourceProfiles):
		return r.addProfiles((&pprofile.JSONUnmarshaler{}).UnmarshalProfiles(request))
	case bool(has.ResourceMetrics):
		return r.addMetrics((&pmetric.JSONUnmarshaler{}).UnmarshalMetrics(request))
	case bool(has.ResourceLogs || has.ResourceSpans):
		r.others++
		return nil
	}
	return undecodableError{errors.New("it has neither profiles nor metrics")}
}
