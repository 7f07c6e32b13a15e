package compat

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// none is how flags.txt spells an empty column.
const none = "-"

// flag is a row of flags.txt.
type flag struct{ name, shorthand, typeName, defaultValue string }

// flagType tells a type of flag by the values that it takes, because the help often
// has a word such as "file" in place of the type.
type flagType struct {
	accepts []string
	// rejects is empty if any text will do.
	rejects string
	// defaultPattern matches a default of this type in the help, but not one that is told in words.
	defaultPattern string
}

var flagTypes = map[string]flagType{
	"bool":     {[]string{"true", "false"}, "7", `true`},
	"int":      {[]string{"7"}, "1,2", `-?\d+`},
	"ints":     {[]string{"7", "1,2"}, "text", `\[.*\]`},
	"duration": {[]string{"1m30s", "250us"}, "7", `\d\S*`},
	"time":     {[]string{"90s", "2026-03-01 14:05", "2026-03-01T14:05:00Z"}, "text", `\d\S*`},
	"string":   {[]string{"text", `a"b,c`}, "", `".*"`},
	// A list is read as CSV, in which a lone quote is an error.
	"strings": {[]string{"a", "a,b"}, `a"b`, `\[.*\]`},
}

func TestEveryCommandKeepsItsFlags(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		commands := map[string][]flag{}
		for _, line := range readLines(t, release, "flags.txt") {
			columns := strings.Fields(line)
			require.Len(t, columns, 5, line)
			require.Contains(t, flagTypes, columns[3], line)
			commands[columns[0]] = append(commands[columns[0]], flag{columns[1], columns[2], columns[3], columns[4]})
		}
		for name, flags := range commands {
			t.Run(name, func(t *testing.T) {
				var command []string
				if name != none {
					command = strings.Split(name, "/")
				}
				checkHelp(t, command, flags)
				checkTypes(t, command, flags)
			})
		}
	})
}

// checkHelp compares the shorthands and defaults in a command's help with those of flags.
func checkHelp(t *testing.T, command []string, flags []flag) {
	help, _ := runTool(t, append(slices.Clone(command), "--help")...)
	// A command that is gone can get the help of its parent.
	require.Contains(t, help, "Usage:\n  "+strings.Join(append([]string{"ebpfprof"}, command...), " "))
	for _, f := range flags {
		line := regexp.MustCompile(`(?m)^ +(?:(-\w), )?` + f.name + `( \S+)?  .*$`).FindStringSubmatch(help)
		if !assert.NotNil(t, line, "%s is not in the help", f.name) {
			continue
		}
		text, shorthand, argument := line[0], line[1], line[2]
		if f.shorthand != none {
			assert.Equal(t, f.shorthand, shorthand, "the shorthand of %s", f.name)
		}
		assert.Equal(t, f.typeName == "bool", argument == "", "whether %s stands without a value", f.name)

		defaultValue := none
		found := regexp.MustCompile(`\(default (` + flagTypes[f.typeName].defaultPattern + `)\)$`).FindStringSubmatch(text)
		if found != nil {
			defaultValue = found[1]
		}
		assert.Equal(t, f.defaultValue, defaultValue, "the default of %s", f.name)
	}
}

// checkTypes gives each flag values of its type, and one of another type. A last --help
// stops the command once it has parsed them.
func checkTypes(t *testing.T, command []string, flags []flag) {
	accepted := slices.Clone(command)
	for _, f := range flags {
		for _, value := range flagTypes[f.typeName].accepts {
			accepted = append(accepted, f.name+"="+value)
		}
		if value := flagTypes[f.typeName].rejects; value != "" {
			args := append(slices.Clone(command), f.name+"="+value, "--help")
			assert.Error(t, exec.CommandContext(t.Context(), toolBinary, args...).Run(), "%s is no longer of type %s", f.name, f.typeName)
		}
	}
	runTool(t, append(accepted, "--help")...)
}

// The help cannot show that flags still go together, or that their values are still valid.
func TestRecordTakesTheReleasedSettingsTogether(t *testing.T) {
	recording := filepath.Join(t.TempDir(), "recording.jsonl")
	args := strings.Fields(`record -q -d 1m --top 3 --interval 1s
		--cpu --period 2ms --stacks user
		--off-cpu --min-duration 1us --max-duration 1h --states interruptible,uninterruptible,runnable
		--heap --leaks --heap-source uprobe --sample-bytes 1 --min-size 1 --max-size 1GiB --max-overhead unlimited
		--symbol-prefix my_,our_ --mmap --min-age 0 --every-old-block --show-blocks --trace-allocations
		--short-lived --max-lifetime 1s --short-lived-stack free
		--calls syscalls --per-thread`)
	runTool(t, append(args, "-o", recording, "--", "sleep", "0.1")...)

	stacks, _ := runTool(t, "report", recording, "--type", "off_cpu", "--format", "folded")
	assert.Regexp(t, `(?m)^sleep;.*nanosleep.* \d+$`, stacks)
}
