# The collector of `make demo`. The script beside this file sets the variables.
receivers:
  ebpfprof:
    collection_interval: 2s
    include:
      - pid: ${env:DEMO_PID}
    cpu:
      frequency: 99
    scan:
      enabled: true
    heap:
      discover: true
      source: uprobe
      sample_bytes: 1
      max_overhead_percent: unlimited
    leak:
      min_age: 3s

exporters:
  file:
    path: ${env:DEMO_RECORDING}

service:
  telemetry:
    logs:
      level: error
      disable_stacktrace: true
    metrics:
      level: none
  pipelines:
    profiles:
      receivers: [ebpfprof]
      exporters: [file]
    metrics:
      receivers: [ebpfprof]
      exporters: [file]
