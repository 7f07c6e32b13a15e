# Every key of the receiver. No value is zero, so that each shows in the field that it reaches.
collection_interval: 7s
include:
  - pid: 101
    tid: 102
    kernel_threads: false
    comm: ^shop$
    executable: ^/opt/shop/
    command_line: --port=80
    cgroup: /shop\.service$
    container_id: "0123abc"
    children: true
    service_name: shop
exclude:
  - pid: 201
    tid: 202
    kernel_threads: true
    comm: ^backup$
    executable: ^/opt/backup/
    command_line: --nightly
    cgroup: /backup\.service$
    container_id: "4567def"
    children: false
sample_attributes: [service.name, process.pid, container.id, thread.name, thread.id, process.executable.name]
cpu:
  enabled: true
  frequency: 97
  stacks: user
  allow_unsafe_kernel: true
off_cpu:
  enabled: true
  min_duration: 250us
  max_duration: 3s
  states: [runnable, uninterruptible, interruptible]
  stacks: kernel
heap:
  enabled: true
  source: uprobe
  sample_bytes: 4KiB
  min_size: 16
  max_size: 1GB
  max_overhead_percent: 3.5
  libraries: [libpool.so]
  symbol_prefixes: [my_]
  mmap: true
leak:
  enabled: true
  min_age: 5m
  require_growth: true
short_lived:
  enabled: true
  max_lifetime: 20ms
  stack: free
kernel_heap:
  enabled: true
  sample_bytes: 8KiB
cuda:
  enabled: true
calls:
  groups: [syscalls, vfs, ext4, page_cache, libc, mpi]
  functions:
    - {library: libssl, symbol: ^SSL_read$}
    - {symbol: ^parse_}
    - {kernel: ^tcp_sendmsg$}
  per_thread: true
  between: {library: libjob, start: job_begin, stop: job_end}
symbols:
  debug_directories: [/opt/debug, /usr/lib/debug]
limits:
  stack_depth: 128
  stack_bytes: 64KiB
  live_blocks: 50000
  cache_bytes: 32MiB
  ring_bytes: 2MiB
  call_series: 3000
  backlog_bytes: 16MiB
  probed_processes: 40
