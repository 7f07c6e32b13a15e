package summary

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/ebpfprof/ebpfprof/internal/cli/report"
)

// Screen is the room for a summary. The zero value stands for a file, in which no line is broken.
type Screen struct{ Columns, Rows int }

// ScreenOf returns the zero value unless out is a terminal.
func ScreenOf(out io.Writer) Screen {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return Screen{}
	}
	if columns, rows, err := term.GetSize(int(file.Fd())); err == nil && rows >= 3 && columns >= 2 {
		return Screen{columns, rows}
	}
	return Screen{80, 24}
}

// RowsAfterRecord is how many record needs beneath its findings: for where it has saved, what the gate says, and the prompt.
const RowsAfterRecord = 4

// Less returns what is left beside so many rows.
func (s Screen) Less(rows int) Screen {
	if s.Rows > 0 {
		s.Rows = max(1, s.Rows-rows)
	}
	return s
}

// detail is how much is shown: of how many processes, how many leaks of each, and on how many lines the callers of each.
type detail struct{ processes, leaks, frameLines int }

// Lines returns the summary with as much detail as fits.
func (s Summary) Lines(screen Screen) []string {
	var t *text
	for _, d := range []detail{{5, 5, 3}, {3, 3, 2}, {2, 3, 2}, {1, 3, 2}, {1, 2, 2}, {1, 2, 1}, {1, 1, 2}, {1, 1, 1}} {
		t = &text{detail: d, columns: screen.Columns}
		if t.summary(s); screen.Rows == 0 || len(t.lines) <= screen.Rows {
			return t.lines
		}
	}
	return append(t.lines[:max(0, screen.Rows-1)], "…")
}

// Text returns the same in one piece.
func (s Summary) Text(screen Screen) []byte {
	return []byte(strings.Join(s.Lines(screen), "\n") + "\n")
}

// Briefly returns a line for each of the first processes that leak.
func (s Summary) Briefly(limit int) (lines []string) {
	for _, p := range s {
		if len(p.Leaks) > 0 && (limit == 0 || len(lines) < limit) {
			lines = append(lines, p.briefly())
		}
	}
	return lines
}

func (p *Process) briefly() string {
	if len(p.Leaks) == 0 {
		return p.Headline
	} else if p.Leaks[0].At == "" {
		return p.Headline + " Most: " + p.Leaks[0].Headline
	}
	return p.Headline + " Most at " + p.Leaks[0].At
}

type text struct {
	detail
	columns int
	lines   []string
}

func (t *text) summary(s Summary) {
	const mostBrief = 3
	shown := 0
	for ; shown < min(len(s), t.processes) && (shown == 0 || s[shown].IsOfNote); shown++ {
		if shown > 0 {
			t.lines = append(t.lines, "")
		}
		t.process(&s[shown])
	}
	if shown < len(s) {
		t.lines = append(t.lines, "")
	}
	for i := 0; i < mostBrief && shown < len(s) && s[shown].IsOfNote; i, shown = i+1, shown+1 {
		t.wrap("", s[shown].briefly())
	}
	if rest := s[shown:]; rest.IsOfNote() {
		t.wrap("", fmt.Sprintf("%d more, some with findings: choose one with report --pid or --service.", len(rest)))
	} else if len(rest) > 0 {
		t.wrap("", fmt.Sprintf("No findings in the other %d.", len(rest)))
	}
}

func (t *text) process(p *Process) {
	for _, sentence := range []string{p.Headline, p.Memory, p.Growth} {
		t.wrap("", sentence)
	}
	if len(p.Leaks) > 0 {
		t.lines = append(t.lines, "")
	}
	shown := min(len(p.Leaks), t.leaks)
	for i, leak := range p.Leaks[:shown] {
		t.wrap(fmt.Sprintf("%d. ", i+1), leak.Headline)
		if leak.At == "" {
			t.wrap("   ", "No line is known for it.")
		}
		t.wrap("   at   ", leak.At)
		if leak.Source != "" {
			t.lines = append(t.lines, cut("        "+leak.Source, t.width()))
		}
		t.frames("   via  ", leak.Via)
		t.frames("   from ", leak.From)
	}
	if shown < len(p.Leaks) {
		var bytes int64
		for _, leak := range p.Leaks[shown:] {
			bytes += leak.bytes
		}
		t.wrap("", fmt.Sprintf("And %s in %s.", size(bytes), report.Plural(int64(len(p.Leaks)-shown), "other place")))
	}
	if len(p.Notes) > 0 && len(p.Leaks) > 0 {
		t.lines = append(t.lines, "")
	}
	for _, note := range p.Notes {
		t.wrap("", note)
	}
}

func (t *text) width() int {
	const narrowest, unbroken = 20, 1 << 20
	if t.columns == 0 {
		return unbroken
	}
	return max(t.columns, narrowest)
}

// frames leaves out those in the middle that do not fit. The first say where, and the last on whose behalf.
func (t *text) frames(label string, names []string) {
	const usualWidth = 100
	room := t.frameLines * (min(t.width(), usualWidth) - 2*len(label))
	chain := strings.Join(names, " < ")
	for kept := min(len(names)-2, room); utf8.RuneCountInString(chain) > room && kept >= 1; kept-- {
		chain = strings.Join(names[:kept], " < ") + " < … < " + names[len(names)-1]
	}
	t.wrap(label, chain)
}

// wrap breaks a sentence between words, and indents all but its first line as far as the label reaches.
func (t *text) wrap(label, sentence string) {
	for rest := []rune(sentence); len(rest) > 0; label = strings.Repeat(" ", len(label)) {
		line := string(rest[:min(len(rest), t.width()-len(label))])
		if count := utf8.RuneCountInString(line); count < len(rest) && rest[count] != ' ' && strings.LastIndexByte(line, ' ') > 0 {
			line = line[:strings.LastIndexByte(line, ' ')]
		}
		t.lines = append(t.lines, label+strings.TrimRight(line, " "))
		rest = []rune(strings.TrimLeft(string(rest)[len(line):], " "))
	}
}
