package ebpfprofreceiver

import (
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componentstatus"
	"go.uber.org/zap"
)

// status tells the collector and the log when trouble starts, changes or ends.
type status struct {
	log *zap.Logger

	mu sync.Mutex
	// hosts has one host for each signal, and each keeps a status of its own.
	hosts   []component.Host
	trouble string
}

func (s *status) addHost(host component.Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts = append(s.hosts, host)
}

// set takes the outcome of an interval, which is nil when all went well.
func (s *status) set(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	trouble, event := "", componentstatus.NewEvent(componentstatus.StatusOK)
	if err != nil {
		trouble, event = err.Error(), componentstatus.NewRecoverableErrorEvent(err)
	}
	if trouble == s.trouble {
		return
	}
	s.trouble = trouble
	if err != nil {
		s.log.Warn("Profiling has trouble", zap.Error(err))
	} else {
		s.log.Info("Profiling has recovered")
	}
	for _, host := range s.hosts {
		componentstatus.ReportStatus(host, event)
	}
}
