package summary

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
)

// A target chooses the names of its files, so nothing is read that is not source code by its name.
var sourceName = regexp.MustCompile(`\.(c|cc|cpp|cxx|h|hh|hpp|cu|rs|go|zig|py|pyx|java|kt|scala|js|mjs|cjs|ts)$`)

// Sources reads lines of source files, each once. The zero value is ready. It is not safe for concurrent use.
type Sources struct {
	lines map[string]sourceLine
	// isStuck is set once a file has not answered.
	isStuck bool
}

type sourceLine struct {
	text    string
	changed time.Time
}

// line returns "" unless the file is at hand.
func (s *Sources) line(f *report.Frame, recorded time.Time) string {
	if f == nil || f.File == nil || f.Line == nil || s.isStuck {
		return ""
	}
	key := whole(f)
	line, known := s.lines[key]
	if !known {
		read := make(chan sourceLine, 1)
		go func() { read <- readLine(*f.File, *f.Line) }()
		select {
		case line = <-read:
		case <-time.After(time.Second):
			s.isStuck = true
		}
		if s.lines == nil {
			s.lines = map[string]sourceLine{}
		}
		s.lines[key] = line
	}
	if line.text != "" && line.changed.After(recorded) {
		return line.text + "   (the file is newer than the recording)"
	}
	return line.text
}

func readLine(name string, number int64) (line sourceLine) {
	const maxBytes, maxColumns = 32 << 20, 160
	name, _ = filepath.EvalSymlinks(name)
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() || !sourceName.MatchString(name) {
		return line
	}
	file, err := os.Open(name)
	if err != nil {
		return line
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		return line
	}
	lines := bufio.NewScanner(io.LimitReader(file, maxBytes))
	for at := int64(1); at <= number && lines.Scan(); at++ {
		if at == number {
			text := strings.ReplaceAll(strings.TrimSpace(lines.Text()), "\t", " ")
			return sourceLine{fmt.Sprintf("%d | %s", number, cut(report.Printable(text), maxColumns)), info.ModTime()}
		}
	}
	return line
}
