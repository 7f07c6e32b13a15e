// Package pods gives containers the names that Kubernetes has for them. The kubelet keeps a link to each container's
// log in one folder, and the link's name has them all. So it takes no right in the cluster, and no socket.
package pods

import (
	"errors"
	"io"
	"os"
	"regexp"

	"go.uber.org/zap"

	"github.com/ebpfprof/ebpfprof/internal/kernel/slowio"
	"github.com/ebpfprof/ebpfprof/internal/profile"
)

// maxLinks is far more than a node has containers.
const maxLinks = 1 << 14

var (
	link = regexp.MustCompile(`^([^_]+)_([^_]+)_(.+)-([0-9a-f]{64})\.log$`)
	// A controller adds to its own name: a Deployment a hash and five characters, a CronJob a time and five, others five or a number.
	generated = regexp.MustCompile(`((-[bcdfghjklmnpqrstvwxz24-9]{6,10}|-\d{8,10})?-[bcdfghjklmnpqrstvwxz24-9]{5}|-\d+)$`)
)

// Names is those of one node. It is not safe for concurrent use.
type Names struct {
	directory string
	log       *zap.Logger
	// byContainer has the last listing, and before the one before that. A link can go before its container's last figures are sent.
	byContainer, before map[string]profile.Pod
	hasFailed           bool
}

// New reads nothing yet.
func New(directory string, log *zap.Logger) *Names { return &Names{directory: directory, log: log} }

// Add gives processes their Pod. It lists the folder at most once, and only for a container of a pod that it does not know.
func (n *Names) Add(processes []profile.Process) {
	isListed := false
	for i := range processes {
		p := &processes[i]
		if p.PodUID == "" || p.ContainerID == "" {
			continue
		}
		if p.Pod = n.of(p.ContainerID); p.Pod.Name == "" && !isListed {
			n.list()
			p.Pod, isListed = n.of(p.ContainerID), true
		}
	}
}

func (n *Names) of(container string) profile.Pod {
	if pod, ok := n.byContainer[container]; ok {
		return pod
	}
	return n.before[container]
}

func (n *Names) list() {
	names, err := slowio.Call(slowio.Source{Directory: n.directory}, func() ([]string, error) {
		folder, err := os.Open(n.directory)
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		return folder.Readdirnames(maxLinks)
	}, nil)
	if err != nil && !errors.Is(err, io.EOF) {
		if !n.hasFailed {
			n.log.Warn("Cannot read the names of pods, so they have no labels", zap.String("kubernetes.log_directory", n.directory), zap.Error(err))
		}
		n.hasFailed = true
		return
	}
	n.before, n.byContainer, n.hasFailed = n.byContainer, map[string]profile.Pod{}, false
	for _, name := range names {
		if m := link.FindStringSubmatch(name); m != nil {
			n.byContainer[m[4]] = profile.Pod{Name: m[1], Namespace: m[2], Container: m[3]}
		}
	}
}

// Workload returns the name of the Deployment or other controller that a pod's name was made from.
func Workload(pod string) string { return generated.ReplaceAllString(pod, "") }
