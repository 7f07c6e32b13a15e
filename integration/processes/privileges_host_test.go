//go:build !vm

package processes_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

//test:slow
//test:timed
func TestEachOptionalCapabilityIsNamedAndCostsOnlyWhatItIsFor(t *testing.T) {
	enough := leastThatWorks(t)
	for name, c := range map[string]struct {
		capability uintptr
		broken     []string
	}{
		"CAP_DAC_READ_SEARCH":    {unix.CAP_DAC_READ_SEARCH, []string{"cuda", "functions", "service name", "usdt of a deleted library"}},
		"CAP_CHECKPOINT_RESTORE": {unix.CAP_CHECKPOINT_RESTORE, []string{"usdt of a deleted library"}},
		"CAP_SYSLOG":             {unix.CAP_SYSLOG, []string{"kernel_heap"}},
	} {
		got := profileWith(t, without(enough, c.capability))
		if c.capability == unix.CAP_CHECKPOINT_RESTORE && slices.Contains(enough, unix.CAP_SYS_ADMIN) {
			assert.Empty(t, got.broken(), "CAP_SYS_ADMIN does as well")
			continue
		}
		assert.Contains(t, got.Said, "capability:"+name)
		assert.Equal(t, c.broken, got.broken(), name)
	}
}
