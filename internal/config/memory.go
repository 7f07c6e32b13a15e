package config

// Memory configures the watching of each process's memory as a whole: its growth and its regions.
type Memory struct {
	Enabled bool `mapstructure:"enabled" default:"true"`
	// Stacks says when the stacks that make new mappings are taken.
	Stacks string `mapstructure:"stacks" default:"growing"`
}

// Scan configures the scans of the heaps of growing processes.
type Scan struct {
	Enabled bool `mapstructure:"enabled"`
	// MaxCPUPercent is the share of one core that they may take of the collector, all together.
	MaxCPUPercent float64 `mapstructure:"max_cpu_percent" default:"2"`
}

func (s *Scan) checkTogether(p problems) {
	p.at("max_cpu_percent").require(!s.Enabled || s.MaxCPUPercent > 0 && s.MaxCPUPercent <= 100, "must be above 0 and at most 100, not %v", s.MaxCPUPercent)
}

// The values of memory.stacks.
const (
	StacksWhileGrowing = "growing"
	StacksIfIncluded   = "included"
	StacksNever        = "never"
)

// TakesStacks reports whether the stacks of new mappings can be taken at all.
func (m *Memory) TakesStacks() bool { return m.Enabled && m.Stacks != StacksNever }

func (m *Memory) checkTogether(p problems) {
	// A Go program that builds its Config by hand may have left all of this out.
	if *m != (Memory{}) {
		oneOf(p.at("stacks"), m.Stacks, []string{StacksWhileGrowing, StacksIfIncluded, StacksNever})
	}
}
