package probe

import (
	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

// maxNotices bounds the record of what has been logged.
const maxNotices = 1024

// Notices logs each matter once per executable. It is used under the event lock.
type Notices struct {
	Log  *zap.Logger
	seen map[[2]string]bool
}

// About returns a logger that names the process, or one that discards if the
// matter has been logged for its executable.
func (n *Notices) About(matter string, p *process.Process) *zap.Logger {
	key := [2]string{matter, p.Details.ExecutablePath}
	if n.seen[key] {
		return zap.NewNop()
	}
	if n.seen == nil || len(n.seen) >= maxNotices {
		n.seen = map[[2]string]bool{}
	}
	n.seen[key] = true
	return n.Log.With(zap.Int("pid", p.PID()), zap.String("executable", p.Details.ExecutablePath))
}
