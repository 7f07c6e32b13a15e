collection_interval: 15s
include: []
exclude: []
sample_attributes: [service.name, process.pid, container.id]
cpu: {enabled: true, frequency: 19, stacks: all, allow_unsafe_kernel: false}
off_cpu: {enabled: false, min_duration: 100us, max_duration: 0, states: [interruptible, uninterruptible]}
heap:
  enabled: true
  source: auto
  sample_bytes: 524288
  min_size: 0
  max_size: 0
  max_overhead_percent: 2
  libraries: []
  symbol_prefixes: []
  mmap: false
  discover: false
leak: {enabled: true, min_age: 1m, require_growth: true}
scan: {enabled: false, max_cpu_percent: 2}
short_lived: {enabled: false, max_lifetime: 1ms, stack: allocation}
kernel_heap: {enabled: false, sample_bytes: 524288}
cuda: {enabled: false}
calls: {groups: [], functions: [], per_thread: false, between: null}
symbols: {debug_directories: [/usr/lib/debug]}
limits: {stack_depth: 256, stack_bytes: 131072, live_blocks: 0, cache_bytes: 0, ring_bytes: 0}
