package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/envprovider"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

// configure lays the flags over the file, and that over the tool's defaults.
func configure(ctx context.Context, flags *pflag.FlagSet, file string) (*ebpfprofreceiver.Config, error) {
	defaults, given := map[string]any{"service_names": config.NamesAuto}, chooseProbes(flags)
	// flagOf has the flag that each key came from, for errors.
	var flagOf []string
	for _, s := range settings() {
		into := given
		if !flags.Changed(s.flag) {
			into = defaults
			if slices.Contains([]string{"", "0s", "[]", "false"}, flags.Lookup(s.flag).DefValue) {
				continue
			}
		}
		value, err := s.valueOf(flags)
		if err != nil {
			return nil, err
		}
		for key := range strings.FieldsSeq(s.keys) {
			into[key] = value
			if flags.Changed(s.flag) {
				flagOf = append(flagOf, strings.ReplaceAll(key, "::", "."), "--"+s.flag)
			}
		}
	}
	if isOn(flags, "exact") {
		maps.Copy(given, map[string]any{"heap::sample_bytes": 1, "kernel_heap::sample_bytes": 1, "heap::max_overhead_percent": "unlimited"})
	}

	c, _ := ebpfprofreceiver.NewFactory().CreateDefaultConfig().(*ebpfprofreceiver.Config)
	if err := confmap.NewFromStringMap(defaults).Unmarshal(c); err != nil {
		return nil, err
	}
	if file != "" {
		if err := readConfig(ctx, file, c); err != nil {
			return nil, fmt.Errorf("--config %s: %w", file, err)
		}
	}
	err := confmap.NewFromStringMap(given).Unmarshal(c)
	// The tool's default does not ask for a scan of what is not watched.
	c.Scan.Enabled = c.Scan.Enabled && (c.Memory.Enabled && c.Leak.Enabled || flags.Changed("scan"))
	if err == nil {
		err = errors.Join(checkSettingsApply(flags, c), c.Validate())
	}
	if err != nil {
		flagOf = append(flagOf, "calls.groups", "--calls", "decoding failed due to the following error(s):", "", "'", "")
		return nil, errors.New(strings.NewReplacer(flagOf...).Replace(err.Error()))
	}
	return c, nil
}

// checkSettingsApply refuses a flag that would do nothing.
func checkSettingsApply(flags *pflag.FlagSet, c *ebpfprofreceiver.Config) (problems error) {
	anyHeap := c.Heap.Enabled || c.KernelHeap.Enabled || c.CUDA.Enabled
	off := map[string]bool{
		"cpu": !c.CPU.Enabled, "off_cpu": !c.OffCPU.Enabled, "heap": !c.Heap.Enabled, "leak": !c.Leak.Enabled || !anyHeap && !c.Memory.Enabled,
		"memory":      !c.Memory.Enabled,
		"short_lived": !c.ShortLived.Enabled, "kernel_heap": !c.KernelHeap.Enabled, "calls": len(c.Calls.Groups)+len(c.Calls.Functions) == 0,
	}
	for _, s := range settings() {
		var needed []string
		for flag, section := range sections() {
			if off[section] && strings.Contains(" "+s.keys, " "+section+"::") {
				needed = append(needed, "--"+flag)
			}
		}
		if slices.Sort(needed); flags.Changed(s.flag) && len(needed) == len(strings.Fields(s.keys)) {
			problems = errors.Join(problems, fmt.Errorf("--%s needs %s", s.flag, strings.Join(needed, " or ")))
		}
	}
	for _, flag := range []string{"show-blocks", "trace-allocations"} {
		if isOn(flags, flag) && !anyHeap {
			problems = errors.Join(problems, fmt.Errorf("--%s needs --heap, --leaks, --kernel-heap or --cuda", flag))
		}
	}
	return problems
}

// readConfig takes a collector's configuration, or the receiver's part with or without its name.
func readConfig(ctx context.Context, file string, into *ebpfprofreceiver.Config) error {
	resolver, err := confmap.NewResolver(confmap.ResolverSettings{
		URIs: []string{"file:" + file}, DefaultScheme: "env",
		ProviderFactories: []confmap.ProviderFactory{fileprovider.NewFactory(), envprovider.NewFactory()},
	})
	if err != nil {
		return err
	}
	conf, err := resolver.Resolve(ctx)
	if err != nil {
		return err
	}
	isCollectors := conf.IsSet("receivers")
	if isCollectors {
		if conf, err = conf.Sub("receivers"); err != nil {
			return err
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(conf.ToStringMap())), func(name string) bool {
		return name != "ebpfprof" && !strings.HasPrefix(name, "ebpfprof/")
	})
	if len(names) == 1 {
		if conf, err = conf.Sub(names[0]); err != nil {
			return err
		}
	} else if isCollectors || len(names) > 1 {
		return fmt.Errorf("it must have one ebpfprof receiver, and has %d", len(names))
	}
	return conf.Unmarshal(into)
}
