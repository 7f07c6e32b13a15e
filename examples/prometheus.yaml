# Serves one service's CPU, heap and leak metrics for Prometheus to scrape.
#
#   sudo dist/otelcol-ebpfprof --config examples/prometheus.yaml
#   curl localhost:9464/metrics
receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    # Put your own service here. Without a rule, every process is watched.
    include:
      - cgroup: /redis-server\.service$
        service_name: redis

exporters:
  prometheus:
    endpoint: localhost:9464
    # The series of a process that has exited stay for this long.
    metric_expiration: 1m

service:
  pipelines:
    metrics:
      receivers: [ebpfprof]
      exporters: [prometheus]
