package report

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// IsUnnamed reports whether the frame has only an address in its file.
func (f *Frame) IsUnnamed() bool {
	return f.Binary != "" && strings.HasPrefix(f.Function, path.Base(f.Binary)+"+0x")
}

// symbolAdvice says which files lack what, for the frames of the largest leaks that are nearest to the allocation.
func symbolAdvice(leaks []Leak) (sentences []string) {
	const mostLeaks, nearest, mostFiles = 3, 4, 2
	var told []string
	for _, leak := range leaks[:min(len(leaks), mostLeaks)] {
		frames := slices.DeleteFunc(slices.Clone(leak.Frames), func(f Frame) bool { return f.Origin() == Standard })
		for _, f := range frames[:min(len(frames), nearest)] {
			if f.Line != nil || !strings.HasPrefix(f.Binary, "/") || slices.Contains(told, f.Binary) || len(told) == mostFiles {
				continue
			}
			lacks, id := "has no line numbers", "no build id"
			if slices.ContainsFunc(frames, func(other Frame) bool { return other.Binary == f.Binary && other.IsUnnamed() }) {
				lacks = "has no function names"
			}
			remedy := "Build it with -g, and do not strip it."
			if f.BuildID != "" {
				id, remedy = "build id "+f.BuildID, "Install its debug package, build it with -g, or record with --debuginfod URL."
			}
			told, sentences = append(told, f.Binary), append(sentences, fmt.Sprintf("%s %s (%s). %s", f.Binary, lacks, id, remedy))
		}
	}
	return sentences
}
