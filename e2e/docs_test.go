package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLinksOfTheManualLeadSomewhere(t *testing.T) {
	notInAnchors := regexp.MustCompile(`[^\w -]`)
	for _, page := range glob(t, "../*.md", "../docs/*.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, page) || link[2] == "" {
				continue
			}
			var anchors []string
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(read(t, target), -1) {
				anchors = append(anchors, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, link[2], "%s links to %s", page, target)
		}
	}
}

func TestTheMessagesOfTheTroubleshootingPageAreTheCollectors(t *testing.T) {
	binary := read(t, collectorBinary)
	for _, row := range regexp.MustCompile(`(?m)^\| .*? \|`).FindAllString(read(t, "../docs/troubleshooting.md"), -1) {
		for _, message := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(row, -1) {
			assert.True(t, strings.Contains(binary, message[1]), message[1])
		}
	}
}

func TestEveryCauseOfLossIsExplained(t *testing.T) {
	target, own := startProgram(t, "exact"), freeAddress(t)
	config, _ := toFile(t, receiverFor(target.Process.Pid, "off_cpu: {enabled: true}", "kernel_heap: {enabled: true}", "calls: {groups: [page_cache]}"))
	serve(t, collectorWith(config, ownMetrics(own)))
	waitFor(t, "the first interval", func() bool { return strings.Contains(scrape(t, own), "cpu_sample") })
	page := read(t, "../docs/limits.md")
	for _, cause := range regexp.MustCompile(`lost_events\{cause="(\w+)"`).FindAllStringSubmatch(scrape(t, own), -1) {
		assert.True(t, strings.Contains(page, "`"+cause[1]+"`"), cause[1])
	}
}
