# Profiles the CPU of every process, watches their memory, and finds the leaks of those
# that grow. After a change, run `systemctl reload ebpfprof`.
#
#   sudo ebpfprof report /var/lib/ebpfprof/recording.jsonl
#   journalctl -u ebpfprof --grep leaks
#   curl localhost:9464/metrics
#
# /usr/share/doc/ebpfprof has the manual, and examples for Pyroscope and Grafana.
receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    storage: file_storage

extensions:
  file_storage: {directory: /var/lib/ebpfprof, create_directory: true, recreate: true}

exporters:
  file:
    path: /var/lib/ebpfprof/recording.jsonl
    rotation: {max_megabytes: 100, max_backups: 2}
  prometheus:
    endpoint: localhost:9464
    metric_expiration: 1m

service:
  extensions: [file_storage]
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file]}
    metrics: {receivers: [ebpfprof], exporters: [file, prometheus]}
