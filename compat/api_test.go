package compat

import (
	"encoding"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/xreceiver"

	prof "github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver"
)

// This file uses every name that the receiver's package has exported in a release. The
// compiler checks the functions named _, which never run.

// hasType compiles only if it is given the address of a variable of exactly type T.
func hasType[T any](*T) {}

// Each of these compiles only if T is what the name says.
func isInt64[T ~int64]()          {}
func isFloat64[T ~float64]()      {}
func isComparable[T comparable]() {}

// The functions, and the methods with the kind of their receivers.
func _() {
	newFactory, withObserver, validate := prof.NewFactory, prof.WithObserver, (*prof.Config).Validate
	hasType[func(...prof.FactoryOption) receiver.Factory](&newFactory)
	hasType[func(prof.Observer) prof.FactoryOption](&withObserver)
	hasType[func(*prof.Config) error](&validate)

	_ = []prof.FactoryOption{nil}
	_ = []confmap.ScalarUnmarshaler{new(prof.Duration), new(prof.ByteSize), new(prof.Budget)}
	_ = []encoding.TextMarshaler{prof.Duration(0), prof.Budget(0)}
	_ = []fmt.Stringer{prof.Duration(0)}
}

// The number types and the constant.
func _() {
	isInt64[prof.Duration]()
	isInt64[prof.ByteSize]()
	isFloat64[prof.Budget]()

	const constant = prof.Unlimited
	unlimited := constant
	hasType[prof.Budget](&unlimited)
}

// A program may compare these with ==, which a new slice or map in them would prevent.
func _() {
	isComparable[prof.Rule]()
	isComparable[prof.CPUConfig]()
	isComparable[prof.LeakConfig]()
	isComparable[prof.ShortLivedConfig]()
	isComparable[prof.KernelHeapConfig]()
	isComparable[prof.CUDAConfig]()
	isComparable[prof.LimitsConfig]()
	isComparable[prof.FunctionPattern]()
	isComparable[prof.BetweenConfig]()
	isComparable[prof.Frame]()
}

// The fields of each struct. They are also named in a literal, which would not compile
// if one had moved into an embedded struct.

func _(v prof.Config) {
	hasType[prof.Duration](&v.CollectionInterval)
	hasType[[]prof.Rule](&v.Include)
	hasType[[]prof.Rule](&v.Exclude)
	hasType[[]string](&v.SampleAttributes)
	hasType[prof.CPUConfig](&v.CPU)
	hasType[prof.OffCPUConfig](&v.OffCPU)
	hasType[prof.HeapConfig](&v.Heap)
	hasType[prof.LeakConfig](&v.Leak)
	hasType[prof.ShortLivedConfig](&v.ShortLived)
	hasType[prof.KernelHeapConfig](&v.KernelHeap)
	hasType[prof.CUDAConfig](&v.CUDA)
	hasType[prof.CallsConfig](&v.Calls)
	hasType[prof.SymbolsConfig](&v.Symbols)
	hasType[prof.LimitsConfig](&v.Limits)
	_ = prof.Config{
		CollectionInterval: v.CollectionInterval, Include: v.Include, Exclude: v.Exclude,
		SampleAttributes: v.SampleAttributes, CPU: v.CPU, OffCPU: v.OffCPU, Heap: v.Heap, Leak: v.Leak,
		ShortLived: v.ShortLived, KernelHeap: v.KernelHeap, CUDA: v.CUDA, Calls: v.Calls, Symbols: v.Symbols,
		Limits: v.Limits,
	}
}

func _(v prof.Rule) {
	hasType[*int](&v.PID)
	hasType[*int](&v.TID)
	hasType[*bool](&v.KernelThreads)
	hasType[string](&v.Comm)
	hasType[string](&v.Executable)
	hasType[string](&v.CommandLine)
	hasType[string](&v.Cgroup)
	hasType[string](&v.ContainerID)
	hasType[*bool](&v.Children)
	hasType[string](&v.ServiceName)
	_ = prof.Rule{
		PID: v.PID, TID: v.TID, KernelThreads: v.KernelThreads, Comm: v.Comm, Executable: v.Executable,
		CommandLine: v.CommandLine, Cgroup: v.Cgroup, ContainerID: v.ContainerID, Children: v.Children,
		ServiceName: v.ServiceName,
	}
}

func _(v prof.CPUConfig) {
	hasType[bool](&v.Enabled)
	hasType[int](&v.Frequency)
	hasType[string](&v.Stacks)
	hasType[bool](&v.AllowUnsafeKernel)
	_ = prof.CPUConfig{
		Enabled: v.Enabled, Frequency: v.Frequency, Stacks: v.Stacks, AllowUnsafeKernel: v.AllowUnsafeKernel,
	}
}

func _(v prof.HeapConfig) {
	hasType[bool](&v.Enabled)
	hasType[string](&v.Source)
	hasType[prof.ByteSize](&v.SampleBytes)
	hasType[prof.ByteSize](&v.MinSize)
	hasType[prof.ByteSize](&v.MaxSize)
	hasType[prof.Budget](&v.MaxOverheadPercent)
	hasType[[]string](&v.Libraries)
	hasType[[]string](&v.SymbolPrefixes)
	hasType[bool](&v.Mmap)
	_ = prof.HeapConfig{
		Enabled: v.Enabled, Source: v.Source, SampleBytes: v.SampleBytes, MinSize: v.MinSize, MaxSize: v.MaxSize,
		MaxOverheadPercent: v.MaxOverheadPercent, Libraries: v.Libraries, SymbolPrefixes: v.SymbolPrefixes,
		Mmap: v.Mmap,
	}
}

func _(v prof.LeakConfig) {
	hasType[bool](&v.Enabled)
	hasType[prof.Duration](&v.MinAge)
	hasType[bool](&v.RequireGrowth)
	_ = prof.LeakConfig{Enabled: v.Enabled, MinAge: v.MinAge, RequireGrowth: v.RequireGrowth}
}

func _(v prof.ShortLivedConfig) {
	hasType[bool](&v.Enabled)
	hasType[prof.Duration](&v.MaxLifetime)
	hasType[string](&v.Stack)
	_ = prof.ShortLivedConfig{Enabled: v.Enabled, MaxLifetime: v.MaxLifetime, Stack: v.Stack}
}

func _(v prof.SymbolsConfig) {
	hasType[[]string](&v.DebugDirectories)
	_ = prof.SymbolsConfig{DebugDirectories: v.DebugDirectories}
}

func _(v prof.LimitsConfig) {
	hasType[int](&v.StackDepth)
	hasType[prof.ByteSize](&v.StackBytes)
	hasType[int](&v.LiveBlocks)
	hasType[prof.ByteSize](&v.CacheBytes)
	hasType[prof.ByteSize](&v.RingBytes)
	hasType[int](&v.CallSeries)
	hasType[prof.ByteSize](&v.BacklogBytes)
	hasType[int](&v.ProbedProcesses)
	_ = prof.LimitsConfig{
		StackDepth: v.StackDepth, StackBytes: v.StackBytes, LiveBlocks: v.LiveBlocks, CacheBytes: v.CacheBytes,
		RingBytes: v.RingBytes, CallSeries: v.CallSeries, BacklogBytes: v.BacklogBytes,
		ProbedProcesses: v.ProbedProcesses,
	}
}

func _(v prof.OffCPUConfig) {
	hasType[bool](&v.Enabled)
	hasType[prof.Duration](&v.MinDuration)
	hasType[prof.Duration](&v.MaxDuration)
	hasType[[]string](&v.States)
	hasType[string](&v.Stacks)
	_ = prof.OffCPUConfig{
		Enabled: v.Enabled, MinDuration: v.MinDuration, MaxDuration: v.MaxDuration, States: v.States,
		Stacks: v.Stacks,
	}
}

func _(v prof.KernelHeapConfig) {
	hasType[bool](&v.Enabled)
	hasType[prof.ByteSize](&v.SampleBytes)
	_ = prof.KernelHeapConfig{Enabled: v.Enabled, SampleBytes: v.SampleBytes}
}

func _(v prof.CUDAConfig) {
	hasType[bool](&v.Enabled)
	_ = prof.CUDAConfig{Enabled: v.Enabled}
}

func _(v prof.CallsConfig) {
	hasType[[]string](&v.Groups)
	hasType[[]prof.FunctionPattern](&v.Functions)
	hasType[bool](&v.PerThread)
	hasType[*prof.BetweenConfig](&v.Between)
	_ = prof.CallsConfig{Groups: v.Groups, Functions: v.Functions, PerThread: v.PerThread, Between: v.Between}
}

func _(v prof.FunctionPattern) {
	hasType[string](&v.Kernel)
	hasType[string](&v.Library)
	hasType[string](&v.Symbol)
	_ = prof.FunctionPattern{Kernel: v.Kernel, Library: v.Library, Symbol: v.Symbol}
}

func _(v prof.BetweenConfig) {
	hasType[string](&v.Library)
	hasType[string](&v.Start)
	hasType[string](&v.Stop)
	_ = prof.BetweenConfig{Library: v.Library, Start: v.Start, Stop: v.Stop}
}

func _(v prof.Observer) {
	hasType[bool](&v.Blocks)
	hasType[bool](&v.Events)
	hasType[func(prof.Interval)](&v.Interval)
	_ = prof.Observer{Blocks: v.Blocks, Events: v.Events, Interval: v.Interval}
}

func _(v prof.Interval) {
	hasType[time.Time](&v.End)
	hasType[bool](&v.Last)
	hasType[map[string]int64](&v.Lost)
	hasType[[]prof.Block](&v.Blocks)
	hasType[[]prof.Block](&v.Events)
	_ = prof.Interval{End: v.End, Last: v.Last, Lost: v.Lost, Blocks: v.Blocks, Events: v.Events}
}

func _(v prof.Block) {
	hasType[int](&v.PID)
	hasType[string](&v.Service)
	hasType[string](&v.Heap)
	hasType[uint64](&v.Address)
	hasType[uint64](&v.Size)
	hasType[time.Time](&v.Time)
	hasType[bool](&v.Freed)
	hasType[bool](&v.Leaked)
	hasType[[]prof.Frame](&v.Stack)
	_ = prof.Block{
		PID: v.PID, Service: v.Service, Heap: v.Heap, Address: v.Address, Size: v.Size, Time: v.Time,
		Freed: v.Freed, Leaked: v.Leaked, Stack: v.Stack,
	}
}

func _(v prof.Frame) {
	hasType[string](&v.Function)
	hasType[string](&v.File)
	hasType[int](&v.Line)
	_ = prof.Frame{Function: v.Function, File: v.File, Line: v.Line}
}

func TestTheFactoryKeepsItsNameAndSignals(t *testing.T) {
	factory := prof.NewFactory(prof.WithObserver(prof.Observer{}))
	assert.Equal(t, "ebpfprof", factory.Type().String())
	assert.NotEqual(t, component.StabilityLevelUndefined, factory.MetricsStability())
	withProfiles, ok := factory.(xreceiver.Factory)
	require.True(t, ok, "the factory cannot create receivers of profiles")
	assert.NotEqual(t, component.StabilityLevelUndefined, withProfiles.ProfilesStability())
}

func TestDurationsAndBudgetsPrintAsReleased(t *testing.T) {
	assert.Equal(t, "1m30s", prof.Duration(90*time.Second).String())
	assert.Equal(t, math.MaxFloat64, float64(prof.Unlimited))
	for want, value := range map[string]encoding.TextMarshaler{
		"1m30s": prof.Duration(90 * time.Second), "2.5": prof.Budget(2.5), "unlimited": prof.Unlimited,
	} {
		text, err := value.MarshalText()
		require.NoError(t, err)
		assert.Equal(t, want, string(text))
	}
}
