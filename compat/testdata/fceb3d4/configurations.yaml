# Sections for the receiver that are valid, by name.

# Those of the release's examples, without their comments.
examples/agent.yaml:
  include:
    - executable: ^/opt/shop/bin/
examples/compose/collector.yaml:
  include:
    - comm: ^shop$
  heap:
    sample_bytes: 64KiB
  calls:
    groups: [syscalls]
examples/demo/collector.yaml:
  collection_interval: 2s
  include:
    - pid: 1234
  cpu:
    frequency: 99
  heap:
    source: uprobe
    sample_bytes: 1
    max_overhead_percent: unlimited
  leak:
    min_age: 3s
examples/file.yaml:
  include:
    - executable: ^/opt/shop/bin/
examples/grafana-cloud.yaml:
  include:
    - executable: ^/opt/shop/bin/
examples/kubernetes/daemonset.yaml:
examples/kubernetes/sidecar.yaml:
  include:
    - {executable: ^/opt/shop/bin/, service_name: shop}
examples/prometheus.yaml:
  include:
    - cgroup: /redis-server\.service$
      service_name: redis
examples/pyroscope.yaml:
packaging/config.yaml:

# The choices that every-key.yaml does not make, and the ends of each range.
empty sections: {cpu: null, off_cpu: null, heap: null, leak: null, short_lived: null, kernel_heap: null, cuda: null, calls: null, symbols: null, limits: null}
default choices: {cpu: {stacks: all}, off_cpu: {stacks: all}, heap: {source: auto}, short_lived: {stack: allocation}}
other stacks: {cpu: {stacks: kernel}, off_cpu: {stacks: user}}
usdt heaps only: {cpu: {enabled: false}, heap: {source: usdt}}
go heaps: {heap: {source: go}}
cpu only: {heap: {enabled: false}}
off-cpu only: {cpu: {enabled: false}, heap: {enabled: false}, off_cpu: {enabled: true}}
kernel heap only: {cpu: {enabled: false}, heap: {enabled: false}, kernel_heap: {enabled: true}}
cuda only: {cpu: {enabled: false}, heap: {enabled: false}, cuda: {enabled: true}}
calls only: {cpu: {enabled: false}, heap: {enabled: false}, calls: {groups: [libc], between: {start: begin, stop: end}}}
smallest values:
  collection_interval: 100ms
  include: [{pid: 1}, {tid: 1}]
  sample_attributes: []
  cpu: {frequency: 1}
  off_cpu: {min_duration: 0, max_duration: 0}
  heap: {sample_bytes: 1, min_size: 0, max_size: 0, max_overhead_percent: 0.001}
  leak: {min_age: 0}
  short_lived: {max_lifetime: 1ns}
  kernel_heap: {sample_bytes: 1}
  symbols: {debug_directories: []}
  limits: {stack_depth: 1, stack_bytes: 4KiB, ring_bytes: 256KiB, live_blocks: 1, cache_bytes: 1, call_series: 1, backlog_bytes: 1, probed_processes: 1}
largest values:
  include: [{pid: 2147483647}, {tid: 2147483647}]
  cpu: {frequency: 10000}
  heap: {sample_bytes: 2GiB, max_overhead_percent: unlimited}
  kernel_heap: {sample_bytes: 2GiB}
  limits: {stack_depth: 800, stack_bytes: 1MiB, ring_bytes: 1GiB, live_blocks: 2147483647, call_series: 1048576, probed_processes: 2147483647}
limits that are chosen:
  limits: {live_blocks: 0, cache_bytes: 0, ring_bytes: 0, call_series: 0, backlog_bytes: 0, probed_processes: 0}
