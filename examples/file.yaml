# Records one program's CPU and leaks in a file, for `ebpfprof report`.
#
#   sudo dist/otelcol-ebpfprof --feature-gates=service.profilesSupport --config examples/file.yaml
#   dist/ebpfprof report recording.jsonl
receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    # Put your own program here. With `attach: included` it has heap profiles even while it does not grow.
    include:
      - executable: ^/opt/shop/bin/

exporters:
  file:
    path: recording.jsonl
    # Without this, a reload empties the file, and writing does not resume after a full disk.
    rotation: {max_megabytes: 100, max_backups: 2}

service:
  pipelines:
    profiles:
      receivers: [ebpfprof]
      exporters: [file]
    # The gauges tell `ebpfprof report` when a heap has become empty.
    metrics:
      receivers: [ebpfprof]
      exporters: [file]
