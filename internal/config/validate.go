package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// Validate reports every problem under its YAML key. It changes nothing, and
// does not look at the host.
func (c *Config) Validate() error {
	var found []error
	validate(problems{found: &found}, reflect.ValueOf(c), "")
	return errors.Join(found...)
}

// validate holds a value to its check tag, which may be empty, and all within it to theirs.
func validate(p problems, value reflect.Value, tag string) {
	value = reflect.Indirect(value)
	if !value.IsValid() {
		return // An optional setting was left out.
	}
	switch {
	case value.Kind() == reflect.Struct:
		for field, fieldValue := range value.Fields() {
			validate(p.at(field.Tag.Get("mapstructure")), fieldValue, field.Tag.Get("check"))
		}
		if section, ok := value.Addr().Interface().(interface{ checkTogether(problems) }); ok {
			section.checkTogether(p)
		}
	case value.Kind() == reflect.Slice && tag != noEmptyEntry:
		for i := range value.Len() {
			validate(p.entry(i), value.Index(i), tag)
		}
	case tag != "":
		name, argument, _ := strings.Cut(tag, "=")
		check(p, value, name, argument)
	}
}

// problems adds errors about one key to a list.
type problems struct {
	key   string
	found *[]error
}

func (p problems) at(key string) problems {
	return problems{strings.TrimPrefix(p.key+"."+key, "."), p.found}
}

func (p problems) entry(i int) problems { return problems{fmt.Sprintf("%s[%d]", p.key, i), p.found} }

func (p problems) require(holds bool, format string, args ...any) {
	if !holds {
		*p.found = append(*p.found, fmt.Errorf("%s: %s", p.key, fmt.Sprintf(format, args...)))
	}
}
