type: ebpfprof
display_name: ebpfprof Receiver
description: Profiles the CPU and heap of unmodified Linux processes with BPF.
scope_name: github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver

status:
  class: receiver
  stability:
    development: [profiles, metrics]
  unsupported_platforms: [darwin, windows]

resource_attributes:
  container.id:
    enabled: true
    description: The container that the process runs in, if any.
    type: string
  ebpfprof.process.key:
    enabled: true
    description: An opaque value that differs for each program that a process runs, even when pids are reused.
    type: string
  host.name:
    enabled: false
    description: The collector's host, or `kubernetes.node_name`.
    type: string
  k8s.container.name:
    enabled: true
    description: The container's name in its pod. It needs `kubernetes.log_directory`.
    type: string
  k8s.namespace.name:
    enabled: true
    description: The pod's namespace. It needs `kubernetes.log_directory`.
    type: string
  k8s.node.name:
    enabled: true
    description: The value of `kubernetes.node_name`, if any.
    type: string
  k8s.pod.name:
    enabled: true
    description: The pod's name. It needs `kubernetes.log_directory`.
    type: string
  k8s.pod.uid:
    enabled: true
    description: The pod that the process runs in, if any.
    type: string
  process.executable.name:
    enabled: true
    description: The base name of the executable.
    type: string
  process.executable.path:
    enabled: true
    description: The path of the executable.
    type: string
  service.instance.id:
    enabled: false
    description: The one that the process declares, or its namespace, pod and container, or its host and container.
    type: string
  service.name:
    enabled: true
    description: The rule's service_name, or the process's OTEL_SERVICE_NAME, or what `service_names` says.
    type: string

attributes:
  cache:
    description: Which cache.
    type: string
  cause:
    description: Where or why the events were dropped.
    type: string
  code.function.name:
    description: The function, the syscall's plain name, or a tracepoint that stands in for a function.
    type: string
  ebpfprof.call.group:
    description: One of `syscalls`, `vfs`, `ext4`, `page_cache`, `libc`, `mpi` and `functions`.
    type: string
  ebpfprof.cgroup.use:
    description: One of `tmpfs` and `kernel`.
    type: string
  ebpfprof.cuda.direction:
    description: One of `host_to_device`, `device_to_host`, `device_to_device`, `host_to_host` and `unknown`.
    type: string
  ebpfprof.descriptor.kind:
    description: One of `file`, `socket`, `pipe`, `memfd`, `eventfd`, `epoll`, `timerfd`, `inotify` and `other`.
    type: string
  ebpfprof.heap.kind:
    description: Which heap, of `user`, `mmap`, `kernel`, `cuda` and `cuda_host`. `user` is the sum of the Go heap, the C heap and leaked goroutine stacks.
    type: string
  ebpfprof.heap.source:
    description: How the heap is measured.
    type: string
  ebpfprof.managed.part:
    description: One of `java_young`, `java_old`, `java_metaspace` and `v8_old`.
    type: string
  ebpfprof.memory.region:
    description: One of `malloc`, `managed`, `stacks`, `mapped`, `shared`, `data` and `other`.
    type: string
  ebpfprof.process.end:
    description: One of `exit`, `signal` and `oom_kill`.
    type: string
  probe:
    description: The probe that asked for the stack.
    type: string
  process.pid:
    description: The id in the collector's PID namespace. Merged short-lived processes have none.
    type: int
    requirement_level: conditionally_required
  reason:
    description: What went wrong.
    type: string
  receiver:
    description: The receiver's name in the configuration.
    type: string
  thread.id:
    description: The id in the collector's PID namespace, with `calls.per_thread`.
    type: int
    requirement_level: conditionally_required

metrics:
  ebpfprof.call.count:
    enabled: true
    description: Calls of a function.
    stability: development
    unit: "{call}"
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, thread.id, ebpfprof.call.group, code.function.name]
  ebpfprof.call.errors:
    enabled: true
    description: Calls that failed, of the functions whose result tells.
    stability: development
    unit: "{call}"
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, thread.id, ebpfprof.call.group, code.function.name]
  ebpfprof.call.io:
    enabled: true
    description: Bytes that calls read or wrote.
    stability: development
    unit: By
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, thread.id, ebpfprof.call.group, code.function.name]
  ebpfprof.call.time:
    enabled: true
    description: Time spent in calls, those within them included. The exponential histogram `ebpfprof.call.duration` has the same attributes.
    stability: development
    unit: s
    sum:
      value_type: double
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, thread.id, ebpfprof.call.group, code.function.name]
  ebpfprof.cgroup.growth:
    enabled: true
    description: The sustained rate at which that memory grows. It is sent only while it does.
    stability: development
    unit: By/s
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.cgroup.use]
  ebpfprof.cgroup.memory:
    enabled: true
    description: Memory of the process's cgroup, or of the host if it has none, outside the address spaces. It is sent only while it grows.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.cgroup.use]
  ebpfprof.cpu.time:
    enabled: true
    description: CPU time, estimated from samples.
    stability: development
    unit: s
    sum:
      value_type: double
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid]
  ebpfprof.cuda.copied:
    enabled: true
    description: Bytes of the CUDA copies that were accepted.
    stability: development
    unit: By
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, ebpfprof.cuda.direction]
  ebpfprof.heap.allocated:
    enabled: true
    description: Bytes allocated.
    stability: development
    unit: By
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.allocations:
    enabled: true
    description: Blocks allocated.
    stability: development
    unit: "{allocation}"
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.core_overhead:
    enabled: true
    description: The cost behind ebpfprof.heap.overhead, as a share of one core.
    stability: development
    unit: "1"
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.heap.source]
  ebpfprof.heap.in_use:
    enabled: true
    description: Bytes allocated since profiling began and not yet freed.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.leaked:
    enabled: true
    description: Bytes older than min_age, of the stacks that count as leaking.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.lost:
    enabled: true
    description: Bytes in blocks that nothing points to, as of the last scan of the heap. It is not sent if that could not tell.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.overhead:
    enabled: true
    description: The share of the process's CPU time that heap profiling costs, with its children that have no probes of their own. It can be high for a nearly idle process, which may be charged 0.5% of a core.
    stability: development
    unit: "1"
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.heap.source]
  ebpfprof.heap.scan_age:
    enabled: true
    description: How long ago the scan ended that the lost and held figures come from.
    stability: development
    unit: s
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.short_lived:
    enabled: true
    description: Blocks freed within max_lifetime.
    stability: development
    unit: "{allocation}"
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.time_to_verdict:
    enabled: true
    description: An estimate of how long it takes to gather the samples that a leak verdict needs. It is sent only while something grows that has none yet.
    stability: development
    unit: s
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.heap.withheld:
    enabled: true
    description: Old bytes of the stacks that keep growing but get no leak verdict, because the heap as a whole does not grow to match. It is sent only while there are any.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.heap.kind]
  ebpfprof.managed.kept:
    enabled: true
    description: What the last collection has left of the old generation of Java or V8.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.managed.part]
  ebpfprof.managed.leaked:
    enabled: true
    description: An estimate of what such an old generation has come to keep. It is sent only with a leak verdict.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.managed.part]
  ebpfprof.managed.used:
    enabled: true
    description: The bytes in use in a part of the Java heap, with their garbage.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.managed.part]
  ebpfprof.memory.change:
    enabled: true
    description: By how much a region has grown or shrunk since the regions were first read.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.memory.region]
  ebpfprof.memory.explained:
    enabled: true
    description: The part of a region's growth that known stacks hold.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.memory.region]
  ebpfprof.memory.growth:
    enabled: true
    description: The sustained rate at which resident memory grows. It is sent from the third interval on.
    stability: development
    unit: By/s
    gauge:
      value_type: double
    attributes: [process.pid]
  ebpfprof.memory.resident:
    enabled: true
    description: Resident anonymous and shared memory, and what is swapped out.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.memory.region]
  ebpfprof.memory.room:
    enabled: true
    description: How much more a region of fixed size can take. It is sent only while the region is filling.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.memory.region]
  ebpfprof.memory.time_to_limit:
    enabled: true
    description: An estimate of the time until the cgroup's or the host's memory runs out. It is sent only while the process grows.
    stability: development
    unit: s
    gauge:
      value_type: double
    attributes: [process.pid]
  ebpfprof.memory.unexplained:
    enabled: true
    description: Growth since the regions were first read that no stack accounts for.
    stability: development
    unit: By
    gauge:
      value_type: int
    attributes: [process.pid]
  ebpfprof.off_cpu.time:
    enabled: true
    description: Time that threads were off the CPU, in the states and durations that are selected.
    stability: development
    unit: s
    sum:
      value_type: double
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid]
  ebpfprof.process.descriptor_growth:
    enabled: true
    description: The sustained rate at which descriptors grow, with the kind that has gained most. It is sent only while they do.
    stability: development
    unit: "{descriptor}/s"
    gauge:
      value_type: double
    attributes: [process.pid, ebpfprof.descriptor.kind]
  ebpfprof.process.descriptors:
    enabled: true
    description: Open descriptors. Above 512, their kinds are estimated from a sample.
    stability: development
    unit: "{descriptor}"
    gauge:
      value_type: int
    attributes: [process.pid, ebpfprof.descriptor.kind]
  ebpfprof.process.ends:
    enabled: true
    description: Processes that have ended, of those with memory metrics, and all that the OOM killer ended.
    stability: development
    unit: "{process}"
    sum:
      value_type: int
      monotonic: true
      aggregation_temporality: cumulative
    attributes: [process.pid, ebpfprof.process.end]
  ebpfprof.process.thread_growth:
    enabled: true
    description: The sustained rate at which threads grow in number. It is sent only while they do.
    stability: development
    unit: "{thread}/s"
    gauge:
      value_type: double
    attributes: [process.pid]
  ebpfprof.process.threads:
    enabled: true
    description: Living threads.
    stability: development
    unit: "{thread}"
    gauge:
      value_type: int
    attributes: [process.pid]

telemetry:
  metrics:
    ebpfprof_cache_size:
      enabled: true
      description: The current size of each cache.
      stability: development
      unit: By
      gauge:
        value_type: int
        async: true
      attributes: [receiver, cache]
    ebpfprof_copied_stacks:
      enabled: true
      description: User stacks whose walk needed a copy of stack memory.
      stability: development
      unit: "{stack}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, probe]
    ebpfprof_failed_attachments:
      enabled: true
      description: Probes that could not be attached.
      stability: development
      unit: "{attachment}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, reason]
    ebpfprof_incomplete_stacks:
      enabled: true
      description: Stacks that did not reach their thread's entry.
      stability: development
      unit: "{stack}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, reason]
    ebpfprof_live_blocks:
      enabled: true
      description: Heap blocks being tracked.
      stability: development
      unit: "{block}"
      gauge:
        value_type: int
        async: true
      attributes: [receiver]
    ebpfprof_lost_events:
      enabled: true
      description: Events that were dropped.
      stability: development
      unit: "{event}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, cause]
    ebpfprof_open_files:
      enabled: true
      description: Files of profiled processes that are held open.
      stability: development
      unit: "{file}"
      gauge:
        value_type: int
        async: true
      attributes: [receiver]
    ebpfprof_processes:
      enabled: true
      description: Processes that are selected.
      stability: development
      unit: "{process}"
      gauge:
        value_type: int
        async: true
      attributes: [receiver]
    ebpfprof_refused_files:
      enabled: true
      description: Files of targets that could not be used in full.
      stability: development
      unit: "{file}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, reason]
    ebpfprof_stacks:
      enabled: true
      description: User stacks that were walked.
      stability: development
      unit: "{stack}"
      sum:
        value_type: int
        async: true
        monotonic: true
      attributes: [receiver, probe]

tests:
  config:
    include:
      - executable: ^/no/such/program$
