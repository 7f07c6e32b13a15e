package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheStartLineSaysWhetherUprobesAreUsed(t *testing.T) {
	for text, want := range map[string]string{
		"{}":                     "Profiling CPU at 19 Hz, memory growth, heap, leaks in every process; no uprobes are used on allocators, so only Go programs and those with USDT probes give heap data: add an include rule to get it for others, or set heap.attach to growing",
		"heap: {source: usdt}":   "Profiling CPU at 19 Hz, memory growth, heap, leaks in every process; no uprobes are used on allocators, and only programs with USDT probes give heap data",
		"heap: {source: go}":     "Profiling CPU at 19 Hz, memory growth, heap, leaks in every process; no uprobes are used, and only Go programs give heap data",
		"include: [{pid: 1}]":    "Profiling CPU at 19 Hz, memory growth, heap, leaks in the processes that include selects; uprobes may be used on them",
		"heap: {source: uprobe}": "Profiling CPU at 19 Hz, memory growth, heap, leaks in every process; uprobes may be used on them",
		"heap: {enabled: false}": "Profiling CPU at 19 Hz, memory growth in every process; no uprobes are used",
		"{heap: {enabled: false}, cuda: {enabled: true}}": "Profiling CPU at 19 Hz, memory growth, CUDA in every process; uprobes may be used on them, but not for their heaps",
	} {
		assert.Equal(t, want, mustLoad(t, text).Describe())
	}
}
