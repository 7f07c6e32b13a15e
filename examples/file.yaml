# Records one program's CPU, heap and leaks in a file, for `ebpfprof report`.
#
#   sudo dist/otelcol-ebpfprof --feature-gates=service.profilesSupport --config examples/file.yaml
#   dist/ebpfprof report recording.jsonl
receivers:
  ebpfprof:
    scan:
      enabled: true
    heap:
      discover: true
    # Heap profiles need an include rule. Put your own program here.
    include:
      - executable: ^/opt/shop/bin/

exporters:
  file:
    path: recording.jsonl

service:
  pipelines:
    profiles:
      receivers: [ebpfprof]
      exporters: [file]
    # The gauges tell `ebpfprof report` when a heap has become empty.
    metrics:
      receivers: [ebpfprof]
      exporters: [file]
