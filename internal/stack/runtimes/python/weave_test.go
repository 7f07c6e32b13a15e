package python

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/binary/cpython"
	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/stack/runtimes"
)

// woven takes a letter for each native frame: e is the function that evaluates, p another of the interpreter's, t anonymous
// code and x any other. Of Python's, a capital is a frame, a digit a boundary in that native frame, and ! a cut.
func woven(native, python string, hasCallForEach bool) string {
	native, isCut := strings.CutSuffix(native, "!")
	w := weaver{Input: &runtimes.Input{IsCut: isCut}, eval: elffile.Entry{Address: 'e', Size: 1}, hasCallForEach: hasCallForEach}
	for i, f := range native {
		w.Native = append(w.Native, runtimes.Native{SP: 100 * uint64(i+1), Address: uint64(f), InRuntime: f == 'e' || f == 'p', IsAnonymous: f == 't'})
	}
	var words []uint64
	for _, step := range python {
		switch {
		case step == '!':
			words = append(words, 0, 0)
		case step <= '9':
			words = append(words, 0, 100*uint64(step-'0'+1)+50)
		default:
			words = append(words, uint64(step), 0)
		}
	}
	isWhole := w.weave(words, func(s cpython.Step) (runtimes.Frame, bool) {
		return runtimes.Frame{Function: &runtimes.Function{Name: string(rune(s.Code))}}, true
	})
	var out strings.Builder
	for _, f := range w.out {
		if f.Function != nil {
			out.WriteString(f.Function.Name)
		} else {
			out.WriteByte(native[f.Native])
		}
	}
	if !isWhole {
		out.WriteString("!")
	}
	return out.String()
}

func TestPythonsFramesTakeThePlaceOfTheCallThatRunsThem(t *testing.T) {
	for name, c := range map[string][3]string{
		"an extension between two calls":    {"xpepxpepx", "AB2C6", "xpABxCpx"},
		"a part that has been moved away":   {"xppxppx", "A2B4", "xpAxBpx"},
		"a call that has no frame yet":      {"epepx", "A2", "epApx"},
		"trampolines":                       {"etpetpx", "A0B3", "ABpx"},
		"other generated code":              {"eptxpex", "A0B5", "AtxBx"},
		"the native stack is cut":           {"xepx!", "A1B7C9", "xAxBC"},
		"Python's frames are cut":           {"xepex", "AB!", "xAB!"},
		"no native frame is known for them": {"xppx", "A9", "xppAx"},
	} {
		assert.Equal(t, c[2], woven(c[0], c[1], false), name)
	}
	assert.Equal(t, "xAxBpx", woven("xepxpepx", "AB", true), "calls are counted where they leave no record")
}
