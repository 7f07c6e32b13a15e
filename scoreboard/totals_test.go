package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEachBarCanFail(t *testing.T) {
	easy, hard := trial{Case: caseWith(t, "causes: [lose]"), mode: quiet}, trial{Case: caseWith(t, "causes: [lose]"), mode: busy}
	good := slices.Repeat([]result{{trial: easy, outcome: outcome{found: true, sizeRatio: 1}}}, 19)
	with := func(runs int, more ...result) []string { return shortfalls(slices.Concat(good, more), runs) }

	assert.Empty(t, with(3, result{trial: easy}))
	assert.Empty(t, with(1, result{trial: hard}))
	assert.Equal(t, []string{"Missed every time: shop/busy."}, with(3, result{trial: hard}))
	assert.Equal(t, []string{"19 of 21 leaks got the right cause, which is under 95%."},
		with(1, result{trial: easy}, result{trial: easy, outcome: outcome{found: true, wrongCause: "other"}}))
	assert.Equal(t, []string{"False alarms: 1.", "Lapses: 2.", "Sizes beyond their limit: 1.", "Runs that could not be judged: 1."},
		with(1, result{trial: easy, outcome: outcome{found: true, falseAlarm: "cache", lapses: 2, sizeRatio: 3}}, result{trial: easy, err: errors.New("crashed")}))
}

func TestTablesHaveEachRunAndTheTotalsByMode(t *testing.T) {
	leaking, healthy := caseWith(t, "causes: [lose]"), caseWith(t, "")
	results := []result{
		{trial{leaking, quiet, 1}, outcome{sources: map[string]int{"uprobe": 15}, leakRate: 800_000, found: true, verdictAfter: 12 * time.Second, sizeRatio: 0.9}, nil},
		{trial{leaking, busy, 1}, outcome{sources: map[string]int{"uprobe": 1, "windows": 14}, leakRate: 800_000}, nil},
		{trial{healthy, busy, 1}, outcome{falseAlarm: "operator|"}, nil},
	}
	var text strings.Builder
	writeCases(&text, results)
	writeTotals(&text, results)
	assert.Subset(t, strings.Split(text.String(), "\n"), []string{
		"| shop | quiet | 1 | 800 KB/s | uprobe 15 | found | 0 | 12 s | 0.90 |",
		"| shop | busy | 1 | 800 KB/s | uprobe 1, windows 14 | MISSED | 0 | - | - |",
		"| shop | busy | 1 | - | none | FALSE ALARM: `operator\\|` | 0 | - | - |",
		"| Quiet | 1 | 1 | 0 | 0 | 0 | 0 | 0 | 12 s, 12 s | 0.90 to 0.90 | 0 | 0 |",
		"| Busy | 1 | 0 | 1 | 0 | 1 | 1 | 0 | - | - | 0 | 1 |",
		"| All | 2 | 1 | 1 | 0 | 1 | 1 | 0 | 12 s, 12 s | 0.90 to 0.90 | 0 | 1 |",
	})
}
