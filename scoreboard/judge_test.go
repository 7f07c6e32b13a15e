package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const megabyte = 1_000_000

func at(seconds int) time.Time { return time.Unix(1000+int64(seconds), 0) }

// leak takes functions leaf first, with spaces between them.
func leak(megabytes int64, functions string) stack {
	s := stack{bytes: megabytes * megabyte}
	for function := range strings.FieldsSeq(functions) {
		s.frames = append(s.frames, frame{function: function})
	}
	return s
}

// recorded has intervals of 3 s from time 0, of a program whose two causes have each leaked
// 1 MB/s since 10 s before that.
func recorded(leaks ...[]stack) evidence {
	e := evidence{probed: at(0)}
	for i, stacks := range leaks {
		e.intervals = append(e.intervals, interval{end: at(3 * (i + 1)), sources: []string{"uprobe"}, leaks: stacks})
	}
	for second := -10; second <= 3*len(leaks); second++ {
		bytes := int64(second+10) * megabyte
		e.truth.counts = append(e.truth.counts, count{at(second), []int64{bytes, bytes}})
	}
	return e
}

// verdicts has an interval for each character, and a leak under "lose" in those that are an x.
func verdicts(timeline string) evidence {
	leaks := make([][]stack, len(timeline))
	for i, mark := range timeline {
		if mark == 'x' {
			leaks[i] = []stack{leak(int64(3*i+1), "lose main")}
		}
	}
	return recorded(leaks...)
}

func judged(t *testing.T, fields string, e evidence) outcome {
	t.Helper()
	o, err := judge(caseWith(t, fields), scaledDown(), e)
	require.NoError(t, err)
	return o
}

func TestALeakIsFoundAtItsFirstVerdict(t *testing.T) {
	assert.Equal(t, outcome{
		sources: map[string]int{"uprobe": 5}, watched: 15 * time.Second, leakRate: megabyte,
		found: true, verdictAfter: 12 * time.Second, sizeRatio: 1,
	}, judged(t, "causes: [lose]", verdicts("...xx")))
}

func TestALeakWithoutAVerdictIsMissed(t *testing.T) {
	assert.Equal(t, "MISSED", result{trial{Case: caseWith(t, "causes: [lose]")}, judged(t, "causes: [lose]", verdicts(".....")), nil}.summary())
}

func TestACauseIsAWholeNameAnywhereOnTheStack(t *testing.T) {
	for functions, found := range map[string]bool{
		"realloc grow lose main": true, "lose.constprop.0": true, "app::lose(long)": true, "lose_more main": false, "close": false,
	} {
		o := judged(t, "causes: [lose]", recorded([]stack{leak(1, functions)}))
		assert.Equal(t, found, o.rightCause(), functions)
	}
	stripped := stack{frames: []frame{{file: "libaddon.so"}}, bytes: megabyte}
	assert.True(t, judged(t, "causes: [libaddon]", recorded([]stack{stripped})).found)
}

func TestEveryCauseMustBeFound(t *testing.T) {
	large, small := leak(1, "large"), leak(4, "small")
	assert.False(t, judged(t, "causes: [large, small]", recorded([]stack{large}, []stack{large})).found)

	o := judged(t, "causes: [large, small]", recorded([]stack{large}, []stack{large, small}))
	assert.True(t, o.found)
	assert.Equal(t, 6*time.Second, o.verdictAfter)
	assert.InDelta(t, 0.25, o.sizeRatio, 1e-9, "the size that is furthest off")
}

func TestAnotherStackWithOverATenthIsAWrongCause(t *testing.T) {
	beside := func(megabytes int64) evidence {
		return recorded([]stack{leak(90, "lose"), leak(megabytes, "other main")})
	}
	assert.True(t, judged(t, "causes: [lose]", beside(10)).rightCause())
	assert.Equal(t, "other < main", judged(t, "causes: [lose]", beside(11)).wrongCause)
	assert.True(t, judged(t, "causes: [lose], related: [other]", beside(11)).rightCause())

	corrected := recorded([]stack{leak(1, "other")}, []stack{leak(4, "lose")})
	assert.False(t, judged(t, "causes: [lose]", corrected).rightCause())
}

func TestAnInnocentSiteIsAFalseAlarmHoweverSmall(t *testing.T) {
	o := judged(t, "causes: [lose], innocent: [cache]", recorded([]stack{leak(90, "lose"), leak(1, "cache")}))
	assert.Equal(t, "cache", o.falseAlarm)
	assert.True(t, o.rightCause())
}

func TestASpreadLeakMustBeReportedOnce(t *testing.T) {
	apart := recorded([]stack{leak(1, "lose left main"), leak(1, "lose right main")})
	assert.Equal(t, "one leak as 2 stacks", judged(t, "causes: [lose], once: true", apart).wrongCause)
	assert.True(t, judged(t, "causes: [lose]", apart).rightCause())
	assert.True(t, judged(t, "causes: [lose], once: true", recorded([]stack{leak(2, "lose [several] main")})).rightCause())
}

func TestAVerdictThatGoesIsALapse(t *testing.T) {
	for timeline, lapses := range map[string]int{"..xxx": 0, ".x..x": 1, "x.xx.": 2} {
		assert.Equal(t, lapses, judged(t, "causes: [lose]", verdicts(timeline)).lapses, timeline)
	}
}

func TestSizesAreComparedWithWhatTheProductCouldCount(t *testing.T) {
	// At 12 s the program has leaked 22 MB. Of those, 20 are old enough, and 10 of these came after the probes.
	for _, test := range []struct {
		fields, source string
		megabytes      int64
		ratio          float64
		off            bool
	}{
		{"", "uprobe", 15, 1.5, false},
		{"", "uprobe", 16, 1.6, true},
		{"", "uprobe", 6, 0.6, true},
		{"", "windows", 5, 0.5, false},
		{"", "windows", 21, 2.1, true},
		{"whole: true", "uprobe", 21, 1, false},
		{"whole: true", "uprobe", 10, 0.5, true},
		{"whole: true", "uprobe", 44, 2, true},
	} {
		e := recorded(nil, nil, nil, []stack{leak(test.megabytes, "lose")})
		e.intervals[1].sources = []string{test.source}
		o := judged(t, "causes: [lose], "+test.fields, e)
		assert.InDelta(t, test.ratio, o.sizeRatio, 1e-9, "%+v", test)
		assert.Equal(t, test.off, o.sizeIsOff(), "%+v", test)
	}
}

func TestACauseMustBeOnTheFirstScreen(t *testing.T) {
	c := caseWith(t, "causes: [lose_buffer, Java heap]")
	assert.True(t, c.isShown("at lose_buffer  a.c:3\nat [Java\n   heap]", false))
	assert.False(t, c.isShown("at lose_buffers  a.c:3\nat [Java heap]", false))
}

func TestAdviceCanBeTheAnswer(t *testing.T) {
	e := verdicts("...")
	e.advice = []string{"Its threads grow."}
	assert.False(t, judged(t, "advice: descriptors", e).found)
	e.advice = append(e.advice, "Its descriptors grow.")
	assert.True(t, judged(t, "advice: descriptors", e).found)
}

func TestAnyVerdictOnAHealthyProgramIsAFalseAlarm(t *testing.T) {
	assert.Empty(t, judged(t, "", verdicts("....")).falseAlarm)
	assert.Equal(t, "lose < main at 6 s", judged(t, "", verdicts(".x..")).falseAlarm)
}

func TestACacheMayHaveAVerdictUntilItHasBeenFullForEightIntervals(t *testing.T) {
	// It is full at the end of the fourth interval.
	for timeline, alarm := range map[string]bool{
		"..............": false,
		"..xxxxxxxxxx..": false,
		"x.xxx.........": false,
		".....xx.......": false,
		"..xxxxxxxxxxx.": true,
		"..xxx.x.......": true,
		".............x": true,
	} {
		e := verdicts(timeline)
		e.truth.fullAt = at(12)
		assert.Equal(t, alarm, judged(t, "fills: true", e).falseAlarm != "", timeline)
	}
}

func TestARunThatProvesNothingIsAnError(t *testing.T) {
	flat, justFull := verdicts("xxx"), verdicts("......")
	flat.truth.counts = flat.truth.counts[:1]
	justFull.truth.fullAt = at(12)
	for _, test := range []struct {
		fields   string
		evidence evidence
		message  string
	}{
		{"", verdicts(""), "no intervals"},
		{"causes: [lose]", flat, "leaked only 0 bytes"},
		{"fills: true", verdicts("............"), "ended before"},
		{"fills: true", justFull, "ended before"},
	} {
		_, err := judge(caseWith(t, test.fields), scaledDown(), test.evidence)
		assert.ErrorContains(t, err, test.message)
	}
}
