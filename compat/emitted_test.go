package compat

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// One run of today's collector serves all releases, and the dashboards and alerts too.
func TestTheCollectorStillEmitsWhatReleasesDid(t *testing.T) {
	wanted := map[string][]string{}
	for _, release := range releases(t) {
		wanted[release+"/emitted.txt"] = readLines(t, release, "emitted.txt")
		wanted[release+"/dashboard.json"] = dashboardNeeds(t, release)
		wanted[release+"/alerts.yml"] = alertNeeds(t, release)
	}

	c, emitted, bytesRead := startCollector(t), facts{}, 0
	// If this gives up, the assertions below say what is missing.
	waitFor(func() bool {
		requests := c.requests(t)
		emitted.addRequests(t, requests[bytesRead:])
		bytesRead = len(requests)
		emitted.addScrape(c.scrape(t))
		for _, needs := range wanted {
			if len(emitted.missing(needs)) > 0 {
				return false
			}
		}
		return true
	})
	for file, needs := range wanted {
		assert.Empty(t, emitted.missing(needs), "%s depends on these, which are no longer true", file)
	}
}
