# Profiles the CPU of every process, and the heaps of Go programs and of programs with the
# preload library. After a change, run `systemctl reload ebpfprof`.
#
#   sudo ebpfprof report /var/lib/ebpfprof/recording.jsonl
#   curl localhost:9464/metrics
#
# /usr/share/doc/ebpfprof has the manual, and examples for Pyroscope and Grafana.
receivers:
  ebpfprof:
    scan:
      enabled: true
    heap:
      discover: true
    # For the heaps and leaks of other programs, name them. Only they are profiled then.
    # include:
    #   - executable: ^/opt/shop/bin/

exporters:
  file:
    path: /var/lib/ebpfprof/recording.jsonl
    rotation: {max_megabytes: 100, max_backups: 2}
  prometheus:
    endpoint: localhost:9464
    metric_expiration: 1m

service:
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [file]}
    metrics: {receivers: [ebpfprof], exporters: [file, prometheus]}
