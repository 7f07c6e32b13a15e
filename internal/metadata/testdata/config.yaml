default:
all_set:
  metrics:
    ebpfprof.call.count:
      enabled: true
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.errors:
      enabled: true
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.io:
      enabled: true
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.time:
      enabled: true
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.cgroup.growth:
      enabled: true
      attributes: ["process.pid","ebpfprof.cgroup.use"]
    ebpfprof.cgroup.memory:
      enabled: true
      attributes: ["process.pid","ebpfprof.cgroup.use"]
    ebpfprof.cpu.time:
      enabled: true
    ebpfprof.cuda.copied:
      enabled: true
      attributes: ["process.pid","ebpfprof.cuda.direction"]
    ebpfprof.heap.allocated:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.allocations:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.core_overhead:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.source"]
    ebpfprof.heap.in_use:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.leaked:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.lost:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.overhead:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.source"]
    ebpfprof.heap.scan_age:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.short_lived:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.time_to_verdict:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.withheld:
      enabled: true
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.managed.kept:
      enabled: true
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.managed.leaked:
      enabled: true
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.managed.used:
      enabled: true
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.memory.change:
      enabled: true
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.explained:
      enabled: true
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.growth:
      enabled: true
    ebpfprof.memory.resident:
      enabled: true
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.room:
      enabled: true
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.time_to_limit:
      enabled: true
    ebpfprof.memory.unexplained:
      enabled: true
    ebpfprof.off_cpu.time:
      enabled: true
    ebpfprof.process.descriptor_growth:
      enabled: true
      attributes: ["process.pid","ebpfprof.descriptor.kind"]
    ebpfprof.process.descriptors:
      enabled: true
      attributes: ["process.pid","ebpfprof.descriptor.kind"]
    ebpfprof.process.ends:
      enabled: true
      attributes: ["process.pid","ebpfprof.process.end"]
    ebpfprof.process.thread_growth:
      enabled: true
    ebpfprof.process.threads:
      enabled: true
  resource_attributes:
    container.id:
      enabled: true
    ebpfprof.process.key:
      enabled: true
    host.name:
      enabled: true
    k8s.container.name:
      enabled: true
    k8s.namespace.name:
      enabled: true
    k8s.node.name:
      enabled: true
    k8s.pod.name:
      enabled: true
    k8s.pod.uid:
      enabled: true
    process.executable.name:
      enabled: true
    process.executable.path:
      enabled: true
    service.instance.id:
      enabled: true
    service.name:
      enabled: true
reaggregate_set:
  metrics:
    ebpfprof.call.count:
      enabled: true
      attributes: []
    ebpfprof.call.errors:
      enabled: true
      attributes: []
    ebpfprof.call.io:
      enabled: true
      attributes: []
    ebpfprof.call.time:
      enabled: true
      attributes: []
    ebpfprof.cgroup.growth:
      enabled: true
      attributes: []
    ebpfprof.cgroup.memory:
      enabled: true
      attributes: []
    ebpfprof.cpu.time:
      enabled: true
    ebpfprof.cuda.copied:
      enabled: true
      attributes: []
    ebpfprof.heap.allocated:
      enabled: true
      attributes: []
    ebpfprof.heap.allocations:
      enabled: true
      attributes: []
    ebpfprof.heap.core_overhead:
      enabled: true
      attributes: []
    ebpfprof.heap.in_use:
      enabled: true
      attributes: []
    ebpfprof.heap.leaked:
      enabled: true
      attributes: []
    ebpfprof.heap.lost:
      enabled: true
      attributes: []
    ebpfprof.heap.overhead:
      enabled: true
      attributes: []
    ebpfprof.heap.scan_age:
      enabled: true
      attributes: []
    ebpfprof.heap.short_lived:
      enabled: true
      attributes: []
    ebpfprof.heap.time_to_verdict:
      enabled: true
      attributes: []
    ebpfprof.heap.withheld:
      enabled: true
      attributes: []
    ebpfprof.managed.kept:
      enabled: true
      attributes: []
    ebpfprof.managed.leaked:
      enabled: true
      attributes: []
    ebpfprof.managed.used:
      enabled: true
      attributes: []
    ebpfprof.memory.change:
      enabled: true
      attributes: []
    ebpfprof.memory.explained:
      enabled: true
      attributes: []
    ebpfprof.memory.growth:
      enabled: true
    ebpfprof.memory.resident:
      enabled: true
      attributes: []
    ebpfprof.memory.room:
      enabled: true
      attributes: []
    ebpfprof.memory.time_to_limit:
      enabled: true
    ebpfprof.memory.unexplained:
      enabled: true
    ebpfprof.off_cpu.time:
      enabled: true
    ebpfprof.process.descriptor_growth:
      enabled: true
      attributes: []
    ebpfprof.process.descriptors:
      enabled: true
      attributes: []
    ebpfprof.process.ends:
      enabled: true
      attributes: []
    ebpfprof.process.thread_growth:
      enabled: true
    ebpfprof.process.threads:
      enabled: true
  resource_attributes:
    container.id:
      enabled: true
    ebpfprof.process.key:
      enabled: true
    host.name:
      enabled: true
    k8s.container.name:
      enabled: true
    k8s.namespace.name:
      enabled: true
    k8s.node.name:
      enabled: true
    k8s.pod.name:
      enabled: true
    k8s.pod.uid:
      enabled: true
    process.executable.name:
      enabled: true
    process.executable.path:
      enabled: true
    service.instance.id:
      enabled: true
    service.name:
      enabled: true
none_set:
  metrics:
    ebpfprof.call.count:
      enabled: false
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.errors:
      enabled: false
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.io:
      enabled: false
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.call.time:
      enabled: false
      attributes: ["process.pid","thread.id","ebpfprof.call.group","code.function.name"]
    ebpfprof.cgroup.growth:
      enabled: false
      attributes: ["process.pid","ebpfprof.cgroup.use"]
    ebpfprof.cgroup.memory:
      enabled: false
      attributes: ["process.pid","ebpfprof.cgroup.use"]
    ebpfprof.cpu.time:
      enabled: false
    ebpfprof.cuda.copied:
      enabled: false
      attributes: ["process.pid","ebpfprof.cuda.direction"]
    ebpfprof.heap.allocated:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.allocations:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.core_overhead:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.source"]
    ebpfprof.heap.in_use:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.leaked:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.lost:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.overhead:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.source"]
    ebpfprof.heap.scan_age:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.short_lived:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.time_to_verdict:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.heap.withheld:
      enabled: false
      attributes: ["process.pid","ebpfprof.heap.kind"]
    ebpfprof.managed.kept:
      enabled: false
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.managed.leaked:
      enabled: false
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.managed.used:
      enabled: false
      attributes: ["process.pid","ebpfprof.managed.part"]
    ebpfprof.memory.change:
      enabled: false
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.explained:
      enabled: false
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.growth:
      enabled: false
    ebpfprof.memory.resident:
      enabled: false
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.room:
      enabled: false
      attributes: ["process.pid","ebpfprof.memory.region"]
    ebpfprof.memory.time_to_limit:
      enabled: false
    ebpfprof.memory.unexplained:
      enabled: false
    ebpfprof.off_cpu.time:
      enabled: false
    ebpfprof.process.descriptor_growth:
      enabled: false
      attributes: ["process.pid","ebpfprof.descriptor.kind"]
    ebpfprof.process.descriptors:
      enabled: false
      attributes: ["process.pid","ebpfprof.descriptor.kind"]
    ebpfprof.process.ends:
      enabled: false
      attributes: ["process.pid","ebpfprof.process.end"]
    ebpfprof.process.thread_growth:
      enabled: false
    ebpfprof.process.threads:
      enabled: false
  resource_attributes:
    container.id:
      enabled: false
    ebpfprof.process.key:
      enabled: false
    host.name:
      enabled: false
    k8s.container.name:
      enabled: false
    k8s.namespace.name:
      enabled: false
    k8s.node.name:
      enabled: false
    k8s.pod.name:
      enabled: false
    k8s.pod.uid:
      enabled: false
    process.executable.name:
      enabled: false
    process.executable.path:
      enabled: false
    service.instance.id:
      enabled: false
    service.name:
      enabled: false
filter_set_include:
  resource_attributes:
    container.id:
      enabled: true
      metrics_include:
        - regexp: ".*"
    ebpfprof.process.key:
      enabled: true
      metrics_include:
        - regexp: ".*"
    host.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    k8s.container.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    k8s.namespace.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    k8s.node.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    k8s.pod.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    k8s.pod.uid:
      enabled: true
      metrics_include:
        - regexp: ".*"
    process.executable.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
    process.executable.path:
      enabled: true
      metrics_include:
        - regexp: ".*"
    service.instance.id:
      enabled: true
      metrics_include:
        - regexp: ".*"
    service.name:
      enabled: true
      metrics_include:
        - regexp: ".*"
filter_set_exclude:
  resource_attributes:
    container.id:
      enabled: true
      metrics_exclude:
        - strict: "container.id-val"
    ebpfprof.process.key:
      enabled: true
      metrics_exclude:
        - strict: "ebpfprof.process.key-val"
    host.name:
      enabled: true
      metrics_exclude:
        - strict: "host.name-val"
    k8s.container.name:
      enabled: true
      metrics_exclude:
        - strict: "k8s.container.name-val"
    k8s.namespace.name:
      enabled: true
      metrics_exclude:
        - strict: "k8s.namespace.name-val"
    k8s.node.name:
      enabled: true
      metrics_exclude:
        - strict: "k8s.node.name-val"
    k8s.pod.name:
      enabled: true
      metrics_exclude:
        - strict: "k8s.pod.name-val"
    k8s.pod.uid:
      enabled: true
      metrics_exclude:
        - strict: "k8s.pod.uid-val"
    process.executable.name:
      enabled: true
      metrics_exclude:
        - strict: "process.executable.name-val"
    process.executable.path:
      enabled: true
      metrics_exclude:
        - strict: "process.executable.path-val"
    service.instance.id:
      enabled: true
      metrics_exclude:
        - strict: "service.instance.id-val"
    service.name:
      enabled: true
      metrics_exclude:
        - strict: "service.name-val"
