package input

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"
)

var ourJSON = regexp.MustCompile(`^\s*\{\s*"version":\s*\d+,\s*"(processes|pid)"`)

// kindOfFile recognises what people mistake for a recording, by its first bytes. It returns "" for the rest.
func kindOfFile(start []byte) string {
	kind, _, _ := strings.Cut(http.DetectContentType(start), ";")
	switch {
	case bytes.HasPrefix(start, []byte("\x7fELF")):
		return "a program or a core file (ebpfprof inspect --core reads a core)"
	case bytes.HasPrefix(start, []byte("PERFILE")):
		return "a perf.data file"
	case ourJSON.Match(start):
		return "a result that ebpfprof has written with --format json"
	case kind == "text/html":
		return "a web page (open it in a browser)"
	case kind == "text/plain", kind == "application/octet-stream":
		return ""
	}
	return "a file of the type " + kind
}

// describe says what a file is in which no request was found.
func describe(start []byte, damage []string) string {
	const want = "report reads OTLP, as record and the file exporter write it, and pprof files"
	kind, text := kindOfFile(start), bytes.TrimSpace(withoutMark(start))
	switch {
	case kind != "":
	case len(damage) > 0 && (bytes.HasPrefix(text, []byte(requestStart)) || isLengthOfRequest(start)):
		return "it has no whole request: " + damage[0]
	case bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("[")):
		kind = "JSON with neither profiles nor metrics"
	case strings.HasPrefix(http.DetectContentType(start), "text/"):
		kind = "plain text"
	default:
		kind = "binary data"
	}
	return "it is " + kind + "; " + want
}
