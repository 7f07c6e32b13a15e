# Sends the CPU profiles of every process to Pyroscope, and the heap and leak profiles
# of those that grow. Read docs/backends.md first.
#
#   sudo dist/otelcol-ebpfprof --feature-gates=service.profilesSupport --config examples/pyroscope.yaml
receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    sample_attributes: [service.name, process.pid, container.id, host.name]

processors:
  # The batch processor cannot be used in a profiles pipeline.
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  otlp_grpc:
    # Pyroscope takes gRPC on its HTTP port.
    endpoint: localhost:4040
    tls:
      insecure: true

service:
  pipelines:
    profiles:
      receivers: [ebpfprof]
      processors: [memory_limiter]
      exporters: [otlp_grpc]
