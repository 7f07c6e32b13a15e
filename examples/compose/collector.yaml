receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true, sample_bytes: 64KiB}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    sample_attributes: [service.name, process.pid, container.id, host.name]
    calls:
      groups: [syscalls]

exporters:
  otlp_grpc:
    endpoint: pyroscope:4040
    tls:
      insecure: true
  prometheus:
    endpoint: collector:9464
    metric_expiration: 1m

service:
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus: {host: collector, port: 8888, without_type_suffix: true, without_units: true}
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [prometheus]}
