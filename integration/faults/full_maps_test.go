package faults_test

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/ebpfprof/ebpfprof/internal/config"
	"github.com/ebpfprof/ebpfprof/internal/kernel/bpf"
	"github.com/ebpfprof/ebpfprof/internal/profile"
	"github.com/ebpfprof/ebpfprof/internal/testutil/rig"
	"github.com/ebpfprof/ebpfprof/internal/testutil/workload"
)

func heldMap(t *testing.T, name string) *ebpf.Map {
	for id := range usedMaps(t) {
		m, err := ebpf.NewMapFromID(ebpf.MapID(id))
		require.NoError(t, err)
		t.Cleanup(func() { _ = m.Close() })
		if info, err := m.Info(); err == nil && info.Name == name {
			return m
		}
	}
	require.FailNow(t, "no map is called "+name)
	return nil
}

// fill takes a map's free entries, with keys that belong to nothing.
func fill(t *testing.T, name string) (empty func()) {
	m := heldMap(t, name)
	value := make([]byte, m.ValueSize())
	key := func(i uint32) []byte {
		key := slices.Repeat([]byte{0xff}, int(m.KeySize()))
		binary.LittleEndian.PutUint32(key, ^i)
		return key
	}
	for i := range m.MaxEntries() {
		err := m.Put(key(i), value)
		if errors.Is(err, unix.E2BIG) {
			break
		}
		require.NoError(t, err)
	}
	return func() {
		for i := range m.MaxEntries() {
			_ = m.Delete(key(i))
		}
	}
}

// fullMaps says, for each hash map, what to do while it is full and what must come of it.
func fullMaps() map[string]func(*testing.T) {
	return map[string]func(*testing.T){
		"selected": func(t *testing.T) {
			program := workload.Start(t, "processes", "forks", 20)
			r := rig.Start(t, rig.WithCPU, rig.PIDs(program))
			fill(t, "selected")
			program.Finish()
			assert.Positive(t, r.Take().Lost()["process_table_full"])
		},
		"ties": func(t *testing.T) {
			parent := workload.Start(t, "forking", "busy_child")
			r := rig.Start(t, rig.ExactHeap, rig.Including(config.Rule{PID: new(parent.PID), Children: new(false)}))
			fill(t, "ties")
			child := int(parent.StepInts()[0])
			rig.AwaitNoBreakpoints(t, r, child)
			assert.Positive(t, r.Take().Lost()["process_table_full"])
		},
		"calls": func(t *testing.T) {
			program := workload.Start(t, "heap-glibc", "hold_then_free", 10)
			r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
			fill(t, "calls")
			program.Finish()
			f := r.Take()
			assert.Equal(t, map[string]int64{"thread_table_full": 20}, f.Lost())
			assert.Zero(t, f.Under("leak_space"))
		},
		"live_blocks": func(t *testing.T) {
			program := workload.Start(t, "heap-glibc", "hoard", 10)
			r := rig.Start(t, rig.ExactHeap, rig.PIDs(program), func(c *rig.Settings) { c.Limits.LiveBlocks = 1000 })
			fill(t, "live_blocks")
			program.Finish()
			f := r.Take()
			assert.Equal(t, map[string]int64{"live_blocks_full": 10}, f.Lost())
			assert.Equal(t, []int{240, 0}, []int{f.Under("alloc_space"), f.Under("leak_space")})
		},
		"rules": func(t *testing.T) {
			program := workload.Start(t, "heap-glibc", "hoard", 10)
			r := rig.Start(t, rig.ExactHeap, rig.PIDs(program))
			fill(t, "rules")
			program.Finish()
			assert.Equal(t, 240, r.Take().Under("alloc_space", "kept", "hoard", "main"))
		},
		"pythons": func(t *testing.T) {
			r := rig.Start(t, rig.ExactHeap, rig.OwnChildren)
			fill(t, "pythons")
			program := workload.Start(t, "fake_python-11")
			r.Settle()
			program.Finish()
			assert.Equal(t, 1001+1002, r.Take().Under("alloc_space", "_PyEval_EvalFrameDefault", "main"))
			assert.Len(t, r.Logged("Cannot read the frames", "error"), 1)
		},
		"usdt_sites": func(t *testing.T) {
			r := rig.Start(t, rig.ExactHeap, rig.OwnChildren, rig.FromSource("usdt"))
			rig.Preloaded(t, 1, "heap-glibc", "hoard", 10)
			r.Settle()
			announce := func() (pid int) {
				program := workload.Start(t, "loader", 0, 1, workload.Path(t, "libannouncer.so"))
				program.Step()
				r.Settle()
				program.Step()
				return program.PID
			}
			empty := fill(t, "usdt_sites")
			refused := announce()
			empty()
			later := announce()
			f := r.Take()
			assert.EqualValues(t, 1, f.Health.FailedAttachments["attach_error"])
			assert.False(t, f.Of(refused).HasInUse())
			assert.Equal(t, 1850, f.Of(later).Under("alloc_space", "work"))
		},
		"cuda_calls": func(t *testing.T) {
			program := workload.Start(t, "cuda-shared", "everything")
			r := rig.Start(t, rig.WithCUDA, rig.PIDs(program))
			fill(t, "cuda_calls")
			rig.CheckEveryCUDACall(t, r, program)
		},
		"more_waits": func(t *testing.T) {
			// Each thread has a slot in an array, unless it hashes to one that is taken.
			program := workload.Start(t, "off_cpu", "parked", 500)
			r := rig.Start(t, rig.BlockedTime, rig.PIDs(program))
			slots := heldMap(t, "waits")
			for slot := range slots.MaxEntries() {
				var wait bpf.OffCPUWait
				require.NoError(t, slots.Lookup(slot, &wait))
				if wait.Claims == 0 {
					require.NoError(t, slots.Put(slot, bpf.OffCPUWait{Claims: 1}))
				}
			}
			// Any thread of the host that ends from here on makes room for one of the program's.
			fill(t, "more_waits")
			program.Step()
			assert.Positive(t, r.Take().Lost()["off_cpu_table_full"])
		},
		"mappers": func(t *testing.T) {
			r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.OwnChildren)
			fill(t, "mappers")
			program := workload.Start(t, "regions-glibc", "mappings", 1024)
			r.Settle()
			program.Step()
			f := r.Take()
			assert.Positive(t, f.Lost()["mapping_table_full"])
			assert.Positive(t, f.Of(program.PID).Under("resident_space", "[mapped]"))
		},
		"sent_mappings": func(t *testing.T) {
			program := workload.Start(t, "regions-glibc", "mappings", 1024)
			r := rig.Start(t, rig.WatchMemory(config.StacksIfIncluded), rig.PIDs(program))
			fill(t, "sent_mappings")
			program.Step()
			f := r.Take()
			assert.Positive(t, f.Lost()["mmap_event"])
			assert.Zero(t, f.Under("resident_space", "keep_mapping"), "its unmapping might not be sent")
		},
		"call_totals": func(t *testing.T) {
			program := workload.Start(t, "calls", "phases")
			r := rig.Start(t, rig.Groups(profile.GroupSyscalls), rig.PIDs(program))
			empty := fill(t, "call_totals")
			program.Finish()
			empty()
			assert.Positive(t, r.Take().Lost()["call_series_full"])
		},
		"started": func(t *testing.T) {
			program := workload.Start(t, "calls", "phases")
			r := rig.Start(t, rig.Symbols("libjob", "^job_step$"), rig.PIDs(program), rig.CallsOption(func(c *config.Calls) {
				c.Between = &config.Between{Library: "libjob", Start: "job_begin", Stop: "job_end"}
			}))
			fill(t, "started")
			program.Finish()
			assert.Positive(t, r.Take().Lost()["process_table_full"])
		},
		"frames": func(t *testing.T) {
			program := workload.Start(t, "calls", "forking")
			r := rig.Start(t, rig.Symbols("libjob", "^job_step$"), rig.PIDs(program))
			fill(t, "frames")
			program.Finish()
			assert.EqualValues(t, 4, r.Take().Of(program.PID).Calls(profile.GroupFunctions)["job_step"].Timed())
		},
	}
}

//test:slow
func TestAFullMapHarmsNoTargetAndItsLossesAreCounted(t *testing.T) {
	for name, test := range fullMaps() {
		t.Run(name, test)
	}
}

func TestEveryHashMapIsFilledByATest(t *testing.T) {
	// Kernel functions can be timed only in the VM, so that one's test is there. Java and Node are only on the host.
	filled := append(slices.Collect(maps.Keys(fullMaps())), "kernel_frames", "jits", "java_heaps")
	for _, load := range []func() (*ebpf.CollectionSpec, error){
		bpf.LoadShared, bpf.LoadProcess, bpf.LoadCPU, bpf.LoadHeap, bpf.LoadUSDT, bpf.LoadCUDA, bpf.LoadOffCPU,
		bpf.LoadAttach, bpf.LoadKernelHeap, bpf.LoadSyscalls, bpf.LoadKernelCalls, bpf.LoadUserCalls,
		bpf.LoadUsage, bpf.LoadReserves, bpf.LoadMappings, bpf.LoadJavaHeap,
	} {
		spec, err := load()
		require.NoError(t, err)
		for name, m := range spec.Maps {
			if m.Type == ebpf.Hash || m.Type == ebpf.LRUHash {
				assert.Contains(t, filled, name)
			}
		}
	}
}
