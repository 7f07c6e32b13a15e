# Runs on each node, and sends everything to the collector of gateway.yaml.
#
#   sudo GATEWAY=gateway.example.com:4317 dist/otelcol-ebpfprof \
#     --feature-gates=service.profilesSupport --config examples/agent.yaml
receivers:
  ebpfprof:
    scan:
      enabled: true
    heap:
      discover: true
    include:
      - executable: ^/opt/shop/bin/

exporters:
  otlp_grpc:
    endpoint: ${env:GATEWAY:-localhost:4317}
    tls:
      insecure: true # For a network that you trust.

service:
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [otlp_grpc]}
