package uprobe

import (
	"fmt"
	"sync"

	"github.com/cilium/ebpf/link"

	"github.com/ebpfprof/ebpfprof/internal/process"
)

// perFileLimit bounds how many processes have probes on one file. The kernel looks through
// all of them at each hit, and does so for every process at each detaching: removing
// them all takes the cube of their number, and holds up forks on the whole host.
type perFileLimit struct {
	// limit is 0 for none.
	limit int

	mu sync.Mutex
	// holds counts the links of each process in each file, and its attachments under way.
	holds  map[*process.Object]map[int]int
	owners map[link.Link]owner
}

type owner struct {
	file *process.Object
	pid  int
}

// admit must be followed by record, unless it fails.
func (c *perFileLimit) admit(o owner) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holds == nil {
		c.holds, c.owners = map[*process.Object]map[int]int{}, map[link.Link]owner{}
	}
	if pids := c.holds[o.file]; pids == nil {
		c.holds[o.file] = map[int]int{}
	} else if c.limit > 0 && len(pids) >= c.limit && pids[o.pid] == 0 {
		return fmt.Errorf("%d processes have probes on it already, which is limits.probed_processes", len(pids))
	}
	c.holds[o.file][o.pid]++
	return nil
}

func (c *perFileLimit) record(o owner, links []link.Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range links {
		c.owners[l] = o
	}
	c.change(o, len(links)-1)
}

// release accepts a link that was not recorded.
func (c *perFileLimit) release(l link.Link) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o, ok := c.owners[l]; ok {
		delete(c.owners, l)
		c.change(o, -1)
	}
}

func (c *perFileLimit) change(o owner, by int) {
	pids := c.holds[o.file]
	pids[o.pid] += by
	if pids[o.pid] == 0 {
		delete(pids, o.pid)
	}
	if len(pids) == 0 {
		delete(c.holds, o.file)
	}
}
