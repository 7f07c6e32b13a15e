package kernel

import (
	"fmt"
	"io"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Links is attachments that end together.
type Links []link.Link

// AttachTracing attaches programs to their BTF tracepoints, in order.
func (ls *Links) AttachTracing(programs ...*ebpf.Program) error {
	for _, program := range programs {
		l, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return Explain(fmt.Sprintf("attach %v to its tracepoint", program), err)
		}
		*ls = append(*ls, l)
	}
	return nil
}

// Close leaves the list empty. Each link waits for a grace period, so all do at once.
func (ls *Links) Close() {
	var closing sync.WaitGroup
	for _, l := range *ls {
		closing.Go(func() { _ = l.Close() })
	}
	closing.Wait()
	*ls = nil
}

// RecursionMisses returns how often the kernel has not run the programs, because they
// were running on that CPU already.
func RecursionMisses(programs ...*ebpf.Program) (count int64) {
	for _, program := range programs {
		if stats, err := program.Stats(); err == nil {
			count += int64(stats.RecursionMisses)
		}
	}
	return count
}

// RunIterator returns all that an iterator's program writes in one run.
func RunIterator(iterator *link.Iter) ([]byte, error) {
	reader, err := iterator.Open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader)
}
