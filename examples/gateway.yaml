# Takes what the collectors of agent.yaml send, and passes it on to Pyroscope and
# Prometheus, which scrapes its ports 9464 and 9465 with honor_labels. It needs no privileges.
#
#   LISTEN=0.0.0.0 PYROSCOPE=pyroscope.example.com:4040 dist/otelcol-ebpfprof \
#     --feature-gates=service.profilesSupport --config examples/gateway.yaml
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN:-localhost}:4317
  # The agents' own metrics. They keep their names only if they are not given suffixes.
  otlp/health:
    protocols:
      grpc:
        endpoint: ${env:LISTEN:-localhost}:4327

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
    resource_constant_labels: {included: ["*"]}
  prometheus/health:
    endpoint: ${env:LISTEN:-localhost}:9465
    metric_expiration: 1m
    translation_strategy: UnderscoreEscapingWithoutSuffixes

service:
  pipelines:
    profiles: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [prometheus]}
    metrics/health: {receivers: [otlp/health], processors: [memory_limiter], exporters: [prometheus/health]}
