package main

import (
	"os"
	"regexp"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func loadText(text string) ([]*Case, error) {
	return loadCases(fstest.MapFS{"cases.yaml": {Data: []byte(text)}})
}

// caseWith returns a case that has these further fields.
func caseWith(t *testing.T, fields string) *Case {
	t.Helper()
	cases, err := loadText("- {name: shop, command: [shop], " + fields + "}")
	require.NoError(t, err)
	return cases[0]
}

func TestThereAreEnoughCasesOfEachKind(t *testing.T) {
	cases, err := loadCases(os.DirFS("cases"))
	require.NoError(t, err)
	type kind struct{ leaks, real bool }
	counts := map[kind]int{}
	for _, c := range cases {
		counts[kind{c.leaks(), c.Real}]++
	}
	assert.GreaterOrEqual(t, counts[kind{leaks: true}], 30)
	assert.GreaterOrEqual(t, counts[kind{leaks: true, real: true}], 10)
	assert.GreaterOrEqual(t, counts[kind{}], 14)
	assert.GreaterOrEqual(t, counts[kind{real: true}], 6)
}

func TestMistakesInCasesAreRefused(t *testing.T) {
	for text, message := range map[string]string{
		"- {name: a}":                                          "needs a name and a command",
		"- {name: a, command: [a], cause: [f]}":                "field cause not found",
		"- {name: a, command: [a], causes: ['(']}":             "error parsing regexp",
		"- {name: a, command: [a], causes: [f], real: true}":   "address of its report",
		"- {name: a, command: [a], causes: [f], fills: true}":  "healthy",
		"- {name: a, command: [a]}\n- {name: a, command: [b]}": "another has that name",
	} {
		_, err := loadText(text)
		assert.ErrorContains(t, err, message)
	}
}

func TestFlagsSelectTrials(t *testing.T) {
	cases, err := loadText("- {name: leak, command: [a], causes: [f]}\n- {name: cache, command: [a]}")
	require.NoError(t, err)
	selected := func(names string, o options) (all []string) {
		o.names = regexp.MustCompile(names)
		trials, err := o.trials(cases)
		assert.Equal(t, len(trials) == 0, err != nil)
		for _, one := range trials {
			all = append(all, one.String())
		}
		return all
	}
	assert.Equal(t, []string{"leak/quiet", "leak/busy"}, selected("^le", options{runs: 1}))
	assert.Equal(t, []string{"cache/busy", "cache/busy"}, selected("", options{runs: 2, mode: busy, kind: "healthy"}))
	assert.Empty(t, selected("", options{runs: 1, kind: "sick"}))
	assert.Empty(t, selected("nothing", options{runs: 1}))
}
