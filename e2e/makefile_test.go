package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A test that is renamed would otherwise drop out of these runs unnoticed.
func TestEachNameInTheMakefilesListsMatchesATest(t *testing.T) {
	var sources strings.Builder
	for _, file := range glob(t, "../internal/engine/*_test.go") {
		sources.WriteString(read(t, file))
	}
	makefile := strings.ReplaceAll(read(t, "../Makefile"), "\\\n", "")
	lists := regexp.MustCompile(`(?m)^\w+_TESTS := (.*)`).FindAllStringSubmatch(makefile, -1)
	require.Len(t, lists, 2)
	for _, list := range lists {
		for name := range strings.FieldsSeq(strings.ReplaceAll(list[1], "|", " ")) {
			assert.True(t, regexp.MustCompile(`func Test\w*`+name).MatchString(sources.String()), name)
		}
	}
}
