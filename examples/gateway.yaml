# Takes what the collectors of agent.yaml send, and passes it on to Pyroscope and
# Prometheus. It needs no privileges.
#
#   LISTEN=0.0.0.0 PYROSCOPE=pyroscope.example.com:4040 dist/otelcol-ebpfprof \
#     --feature-gates=service.profilesSupport --config examples/gateway.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN:-localhost}:4317

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 1024

exporters:
  otlp_grpc:
    endpoint: ${env:PYROSCOPE:-localhost:4040}
    tls:
      insecure: true
  prometheus:
    endpoint: ${env:LISTEN:-localhost}:9464
    metric_expiration: 1m
    # Pids repeat across nodes. The label ebpfprof_process_key tells such processes apart.
    resource_to_telemetry_conversion:
      enabled: true

service:
  pipelines:
    profiles: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [prometheus]}
