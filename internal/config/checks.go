package config

import (
	"fmt"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ebpfprof/ebpfprof/internal/otlp"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// noEmptyEntry is the one check of a list as a whole. The others apply to each entry.
const noEmptyEntry = "no_empty_entry"

// check carries out a check tag, which is a name or name=argument. It panics if the tag is
// malformed, so that any test which validates a configuration shows that.
func check(p problems, value reflect.Value, name, argument string) {
	switch name {
	case "range":
		var least, most int64
		_, err := fmt.Sscanf(argument, "%d..%d", &least, &most)
		mustParse(p, err)
		p.require(least <= value.Int() && value.Int() <= most, "must be from %d to %d, not %d", least, most, value.Int())
	case "at_least":
		least, err := time.ParseDuration(argument)
		mustParse(p, err)
		p.require(value.Int() >= int64(least), "must be at least %v, not %v", least, time.Duration(value.Int()))
	case "not_negative":
		p.require(value.Int() >= 0, "must not be negative")
	case "positive":
		p.require(value.Int() > 0, "must be above 0")
	case "positive_or_unlimited":
		p.require(value.Float() > 0, "must be above 0, or %q", unlimitedText)
	case "ring_size":
		size := value.Int()
		p.require(size == 0 || 256<<10 <= size && size <= 1<<30 && size&(size-1) == 0,
			"must be a power of two from 256KiB to 1GiB, or 0 to have it chosen, not %d", size)
	case "one_of":
		oneOf(p, value.String(), strings.Fields(argument))
	case "sample_attribute":
		oneOf(p, value.String(), otlp.SampleAttributes())
	case "call_group":
		oneOf(p, value.String(), profile.CallGroups())
	case "regexp":
		_, err := regexp.Compile(value.String())
		p.require(err == nil, "%v", err)
	case "absolute_path":
		p.require(path.IsAbs(value.String()), "must be an absolute path, not %q", value)
	case "hexadecimal_id":
		p.require(strings.Trim(value.String(), "0123456789abcdef") == "", "must be the start of an id in lower-case hexadecimal, not %q", value)
	case noEmptyEntry:
		entries, _ := value.Interface().([]string)
		p.require(!slices.Contains(entries, ""), "has an empty entry")
	default:
		mustParse(p, fmt.Errorf("there is no check %q", name))
	}
}

func oneOf(p problems, value string, choices []string) {
	p.require(slices.Contains(choices, value), "must be one of %s, not %q", strings.Join(choices, ", "), value)
}

func mustParse(p problems, err error) {
	if err != nil {
		panic(fmt.Errorf("the check tag of %s is malformed: %w", p.key, err))
	}
}
