# Sends the CPU profiles of every process to Pyroscope. Add include rules to get
# heap and leak profiles, and read docs/backends.md first.
#
#   sudo dist/otelcol-ebpfprof --feature-gates=service.profilesSupport --config examples/pyroscope.yaml
receivers:
  ebpfprof:
    scan:
      enabled: true
    heap:
      discover: true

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
