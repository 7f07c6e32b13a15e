# Runs on each node, and sends everything to the collector of gateway.yaml.
#
#   sudo GATEWAY=gateway.example.com:4317 GATEWAY_HEALTH=gateway.example.com:4327 dist/otelcol-ebpfprof \
#     --feature-gates=service.profilesSupport --config examples/agent.yaml
receivers:
  ebpfprof:
    scan: {enabled: true}
    heap: {attach: growing, discover: true}
    service_names: auto
    resource_attributes:
      service.instance.id: {enabled: true}
      host.name: {enabled: true}
    sample_attributes: [service.name, process.pid, container.id, host.name]

exporters:
  otlp_grpc:
    endpoint: ${env:GATEWAY:-localhost:4317}
    tls:
      insecure: true # For a network that you trust.

service:
  # The collector's own metrics, for the panels and alerts about its health.
  telemetry:
    metrics:
      readers:
        - periodic:
            interval: 15000
            exporter:
              otlp:
                protocol: grpc
                endpoint: http://${env:GATEWAY_HEALTH:-localhost:4327}
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [otlp_grpc]}
