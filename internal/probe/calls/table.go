package calls

import (
	"errors"
	"fmt"
	"maps"

	"github.com/cilium/ebpf"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
)

type (
	key  = bpf.SyscallsCallKey
	sums = bpf.SyscallsCallSums
)

// table is the kernel's sums, which all the programs add to.
type table struct {
	kernel          *kernel.Kernel
	totals, started *ebpf.Map
	constants       map[string]any
}

func newTable(k *kernel.Kernel, c *config.Config) (*table, error) {
	spec, err := bpf.LoadSyscalls()
	if err != nil {
		return nil, err
	}
	t := &table{kernel: k, constants: map[string]any{bpf.SyscallsVarPerThread: c.Calls.PerThread, bpf.SyscallsVarOnlyBetween: c.Calls.Between != nil}}
	// The entries are allocated at the start, so that no count can be lost for want of memory.
	spec.Maps[bpf.SyscallsMapCallTotals].MaxEntries = uint32(c.Limits.CallSeries)
	if t.totals, err = ebpf.NewMap(spec.Maps[bpf.SyscallsMapCallTotals]); err == nil {
		t.started, err = ebpf.NewMap(spec.Maps[bpf.SyscallsMapStarted])
	}
	if err != nil {
		t.close()
		return nil, kernel.Explain("create the table of calls", err)
	}
	return t, nil
}

// load loads programs that add to the table.
func (t *table) load(spec *ebpf.CollectionSpec, constants map[string]any, objects any) error {
	return t.loadWith(spec, constants, map[string]*ebpf.Map{}, objects)
}

func (t *table) loadWith(spec *ebpf.CollectionSpec, constants map[string]any, own map[string]*ebpf.Map, objects any) error {
	all := maps.Clone(t.constants)
	maps.Copy(all, constants)
	own[bpf.SyscallsMapCallTotals], own[bpf.SyscallsMapStarted] = t.totals, t.started
	return t.kernel.LoadWith(spec, all, own, objects)
}

// each visits every entry. Entries may be deleted meanwhile.
func (t *table) each(visit func(key, *sums)) error {
	const batch = 256
	keys, values := make([]key, batch), make([]sums, batch)
	for cursor := new(ebpf.MapBatchCursor); ; {
		count, err := t.totals.BatchLookup(cursor, keys, values, nil)
		for i := range count {
			visit(keys[i], &values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the table of calls: %w", err)
		}
	}
}

// take deletes an entry, and brings its sums up to date first.
func (t *table) take(k key, latest *sums) {
	_ = t.totals.Lookup(&k, latest)
	_ = t.totals.Delete(&k)
}

func (t *table) close() { _ = errors.Join(t.totals.Close(), t.started.Close()) }
