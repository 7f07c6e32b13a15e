package config

// Rule selects processes. Every key that is given must match.
type Rule struct {
	PID *int `mapstructure:"pid" check:"range=1..2147483647"`
	// TID narrows the rule to one thread, for the probes that follow threads.
	// The heap belongs to the whole process.
	TID *int `mapstructure:"tid" check:"range=1..2147483647"`
	// KernelThreads matches only kernel threads when true, and only other processes when false.
	KernelThreads *bool `mapstructure:"kernel_threads"`

	Comm        string `mapstructure:"comm" check:"regexp"`
	Executable  string `mapstructure:"executable" check:"regexp"`
	CommandLine string `mapstructure:"command_line" check:"regexp"`
	Cgroup      string `mapstructure:"cgroup" check:"regexp"`
	// ContainerID is a prefix.
	ContainerID string `mapstructure:"container_id" check:"hexadecimal_id"`

	// Children extends a match to descendants. Nil means true.
	Children *bool `mapstructure:"children"`
	// ServiceName names the processes that an include rule selects.
	ServiceName string `mapstructure:"service_name"`
}

func (r *Rule) checkTogether(p problems) {
	p.require(*r != Rule{Children: r.Children, ServiceName: r.ServiceName},
		"has nothing to match on: give pid, tid, kernel_threads, comm, executable, command_line, cgroup or container_id")
}
