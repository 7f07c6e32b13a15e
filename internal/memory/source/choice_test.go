package source

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/binary/elffile"
	"github.com/ebpfprof/ebpfprof/internal/config"
)

func candidate(source string, possible bool, err error) Candidate {
	return Candidate{Source: source, Detect: func(*elffile.File, bool) (bool, error) { return possible, err }}
}

func TestAFileOffersTheBestCandidateThatItMakesPossible(t *testing.T) {
	refusal := errors.New("its probes cannot be read")
	yes, no, refusing := candidate("", true, nil), candidate("", false, nil), candidate("", false, refusal)
	assert.Equal(t, offer{best: 1, forC: 1, refusedBy: 3}, examine([]Candidate{no, yes, yes}, nil, true, false))
	assert.Equal(t, offer{best: 2, forC: 2, refusedBy: 1, refusal: refusal}, examine([]Candidate{no, refusing}, nil, true, false))
	assert.Equal(t, offer{best: 0, forC: 0, refusedBy: 2}, examine([]Candidate{yes, refusing}, nil, true, false), "a refusal that changes nothing is no news")
}

func TestOnlyDiscoveryLooksPastTheSourceOfARuntime(t *testing.T) {
	runtime := func(hasC bool) []Candidate {
		c := candidate("", true, nil)
		c.HasC = func(*elffile.File) bool { return hasC }
		return []Candidate{c, candidate("", true, nil)}
	}
	assert.Equal(t, offer{hasC: true, forC: 1, refusedBy: 2}, examine(runtime(true), nil, true, true))
	assert.Equal(t, offer{forC: 2, refusedBy: 2}, examine(runtime(true), nil, true, false))
	assert.Equal(t, offer{forC: 2, refusedBy: 2}, examine(runtime(false), nil, true, true))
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
