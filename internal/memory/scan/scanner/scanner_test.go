package scanner

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

func TestOthersLeaveTheBudgetToAProcessWhoseLeakOnlyScansCanFind(t *testing.T) {
	python, native := &process.Process{}, &process.Process{}
	subjects := map[*process.Process]*subject{python: {inPools: true, waited: 1}, native: {waited: 1}}
	isDue := func() map[*process.Process]bool {
		set := map[*process.Process]bool{}
		for _, target := range due(subjects) {
			set[target] = true
		}
		return set
	}
	assert.True(t, isDue()[python])
	assert.False(t, isDue()[native])

	subjects[native].waited = calmIntervals
	assert.True(t, isDue()[native], "it still gets its rare scans")

	subjects[native].waited, subjects[python].scans = 1, eagerScans
	assert.False(t, isDue()[python])
	assert.True(t, isDue()[native])
}
