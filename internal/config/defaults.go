package config

import (
	"fmt"
	"reflect"

	"go.opentelemetry.io/collector/confmap"
	"go.yaml.in/yaml/v3"
)

// Default returns the configuration that an empty YAML stands for.
func Default() *Config {
	c := &Config{}
	if err := confmap.NewFromStringMap(defaultsOf(reflect.TypeFor[Config]())).Unmarshal(c); err != nil {
		panic(fmt.Errorf("a default tag does not suit its field: %w", err))
	}
	return c
}

// defaultsOf returns what the default tags of a struct say, by key.
func defaultsOf(section reflect.Type) map[string]any {
	values := map[string]any{}
	for field := range section.Fields() {
		key := field.Tag.Get("mapstructure")
		if field.Type.Kind() == reflect.Struct {
			values[key] = defaultsOf(field.Type)
		} else if text, ok := field.Tag.Lookup("default"); ok {
			var value any
			if err := yaml.Unmarshal([]byte(text), &value); err != nil {
				panic(fmt.Errorf("the default tag of %s is not YAML: %w", key, err))
			}
			values[key] = value
		}
	}
	return values
}
