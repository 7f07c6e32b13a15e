package source

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
)

func candidate(source string, possible bool, err error) Candidate {
	return Candidate{source, func(*elffile.File, bool) (bool, error) { return possible, err }}
}

func TestAFileOffersTheBestCandidateThatItMakesPossible(t *testing.T) {
	refusal := errors.New("its probes cannot be read")
	yes, no, refusing := candidate("", true, nil), candidate("", false, nil), candidate("", false, refusal)
	assert.Equal(t, offer{best: 1, refusedBy: 3}, examine([]Candidate{no, yes, yes}, nil, true))
	assert.Equal(t, offer{best: 2, refusedBy: 1, refusal: refusal}, examine([]Candidate{no, refusing}, nil, true))
	assert.Equal(t, offer{best: 0, refusedBy: 2}, examine([]Candidate{yes, refusing}, nil, true), "a refusal that changes nothing is no news")
}

func TestUprobesAreOnlyForAnIncludedProcessThatOffersNothingCheaper(t *testing.T) {
	candidates := []Candidate{{Source: config.SourceGo}, {Source: config.SourceUSDT}}
	const isGo, hasUSDT, nothing = 0, 1, 2
	for name, c := range map[string]struct {
		wanted                 string
		best                   int
		included, allFilesRead bool
		want                   string
	}{
		"a Go program":         {"auto", isGo, true, true, "go"},
		"USDT without a rule":  {"auto", hasUSDT, false, false, "usdt"},
		"a plain program":      {"auto", nothing, true, true, "uprobe"},
		"one without a rule":   {"auto", nothing, false, true, ""},
		"one with a slow file": {"auto", nothing, true, false, ""},
		"another is forced":    {"usdt", nothing, true, true, ""},
		"uprobes are forced":   {"uprobe", isGo, false, false, "uprobe"},
	} {
		assert.Equal(t, c.want, choose(c.wanted, candidates, c.best, c.included, c.allFilesRead), name)
	}
}
