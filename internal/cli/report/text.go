package report

import (
	"strconv"
	"strings"
	"unicode"

	pprof "github.com/google/pprof/profile"
)

// Printable escapes whatever could move a terminal's cursor, start a new line
// or reorder one, since targets choose their own names.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var result strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			result.WriteRune(r)
		} else {
			result.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return result.String()
}

// Place returns a function with its file and line, where they are known.
func Place(function, file string, line int64) string {
	if file != "" {
		function += "  " + file
		if line > 0 {
			function += ":" + strconv.FormatInt(line, 10)
		}
	}
	return function
}

// Plural returns a count with its noun.
func Plural(count int64, noun string) string {
	if count != 1 && count != -1 {
		noun += "s"
	}
	return strconv.FormatInt(count, 10) + " " + noun
}

func describe(line pprof.Line) string {
	return Place(line.Function.Name, line.Function.Filename, line.Line)
}

// linesOf is leaf first.
func linesOf(sample *pprof.Sample) []pprof.Line {
	var lines []pprof.Line
	for _, location := range sample.Location {
		lines = append(lines, location.Line...)
	}
	return lines
}
