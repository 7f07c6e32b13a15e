package config

// The values of service_names.
const (
	NamesByExecutable = "executable"
	NamesAuto         = "auto"
)

// ResourceAttributes turns on those that change Prometheus's labels.
type ResourceAttributes struct {
	ServiceInstanceID Switch `mapstructure:"service.instance.id"`
	HostName          Switch `mapstructure:"host.name"`
}

// Switch is something that is off unless it is asked for.
type Switch struct {
	Enabled bool `mapstructure:"enabled"`
}

// Kubernetes says where the names of pods come from.
type Kubernetes struct {
	// LogDirectory has the kubelet's link to each container's log. If it is empty, pods have no names.
	LogDirectory string `mapstructure:"log_directory"`
	NodeName     string `mapstructure:"node_name"`
}

func (k *Kubernetes) checkTogether(p problems) {
	p.at("log_directory").require(k.LogDirectory == "" || k.LogDirectory[0] == '/', "must be an absolute path")
}
