package config

import (
	"slices"

	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// Calls says which calls are counted and timed.
type Calls struct {
	Groups    []string          `mapstructure:"groups" check:"call_group"`
	Functions []FunctionPattern `mapstructure:"functions"`
	PerThread bool              `mapstructure:"per_thread"`
	// Between is nil to measure all the time.
	Between *Between `mapstructure:"between"`
}

// Enabled reports whether any call is counted.
func (c *Calls) Enabled() bool { return len(c.Groups)+len(c.Functions) > 0 }

// Has reports whether a group of calls is counted.
func (c *Calls) Has(group string) bool { return slices.Contains(c.Groups, group) }

// UsesUprobes reports whether any function in user space is to be probed.
func (c *Calls) UsesUprobes() bool {
	return c.Has(profile.GroupLibc) || c.Has(profile.GroupMPI) || c.Between != nil ||
		slices.ContainsFunc(c.Functions, func(f FunctionPattern) bool { return f.Symbol != "" })
}

func (c *Calls) checkTogether(p problems) {
	p.at("between").require(c.Between == nil || c.Enabled(), "needs calls.groups or calls.functions")
}

// FunctionPattern has either Kernel or Symbol.
type FunctionPattern struct {
	Kernel string `mapstructure:"kernel" check:"regexp"`
	// Library is empty for the executable.
	Library string `mapstructure:"library"`
	Symbol  string `mapstructure:"symbol" check:"regexp"`
}

func (f *FunctionPattern) checkTogether(p problems) {
	p.require((f.Kernel == "") != (f.Symbol == "") && (f.Kernel == "" || f.Library == ""),
		"must have either kernel alone, or symbol with an optional library")
}

// Between names the functions that start and stop the measuring of a process.
type Between struct {
	// Library is empty for the executable.
	Library string `mapstructure:"library"`
	Start   string `mapstructure:"start"`
	Stop    string `mapstructure:"stop"`
}

func (b *Between) checkTogether(p problems) {
	p.at("start").require(b.Start != "", "must name a function")
	p.at("stop").require(b.Stop != "" && b.Stop != b.Start, "must name a function other than start")
}
