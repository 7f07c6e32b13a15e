package advice

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

func TestEachReasonForNoVerdictIsTold(t *testing.T) {
	none, grows := profile.Metric{Name: profile.HeapLeaked}, profile.Metric{Name: profile.MemoryGrowth, Float: 1e6}
	in := func(region profile.Region, bytes int64) profile.Metric {
		return profile.Metric{Name: profile.MemoryChange, Part: string(region), Int: bytes}
	}
	for reason, metrics := range map[string]profile.Metrics{
		"watched too briefly":               {none},
		"it is not growing":                 {none, {Name: profile.MemoryGrowth}},
		"takes about 40 seconds more":       {none, grows, {Name: profile.HeapTimeToVerdict, Float: 40}},
		"as a full cache does":              {none, grows, {Name: profile.HeapWithheld, Int: 1 << 20}},
		"elsewhere, in the stacks region":   {none, grows, in(profile.RegionMalloc, 1), in(profile.RegionStacks, 2)},
		"of the malloc region is elsewhere": {none, grows, in(profile.RegionMalloc, 2), in(profile.RegionStacks, 1)},
	} {
		assert.Contains(t, WhyNoVerdict(metrics), reason)
	}
	assert.Empty(t, WhyNoVerdict(profile.Metrics{grows, {Name: profile.HeapLeaked, Int: 1}}), "there is a verdict")
	assert.Empty(t, WhyNoVerdict(profile.Metrics{grows}), "no heap was looked at")
}
