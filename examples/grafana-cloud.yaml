# Sends profiles and metrics to Grafana Cloud. Your stack's pages for Pyroscope and for
# OpenTelemetry give the endpoints and the user ids. Each credential is `USER:TOKEN` in base64:
#
#   export GRAFANA_PROFILES_ENDPOINT=profiles-prod-001.grafana.net:443
#   export GRAFANA_PROFILES_CREDENTIAL=$(printf %s "$USER_ID:$TOKEN" | base64 -w0)
#   export GRAFANA_OTLP_ENDPOINT=https://otlp-gateway-prod-us-central-0.grafana.net/otlp
#   export GRAFANA_OTLP_CREDENTIAL=$(printf %s "$INSTANCE_ID:$TOKEN" | base64 -w0)
#   sudo -E dist/otelcol-ebpfprof --feature-gates=service.profilesSupport --config examples/grafana-cloud.yaml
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
    endpoint: ${env:GRAFANA_PROFILES_ENDPOINT}
    headers:
      authorization: Basic ${env:GRAFANA_PROFILES_CREDENTIAL}
  otlp_http:
    endpoint: ${env:GRAFANA_OTLP_ENDPOINT}
    headers:
      authorization: Basic ${env:GRAFANA_OTLP_CREDENTIAL}

service:
  # The collector's own metrics, for the panels and alerts about its health.
  telemetry:
    metrics:
      readers:
        - periodic:
            interval: 15000
            exporter:
              otlp:
                protocol: http/protobuf
                endpoint: ${env:GRAFANA_OTLP_ENDPOINT}/v1/metrics
                headers: [{name: authorization, value: "Basic ${env:GRAFANA_OTLP_CREDENTIAL}"}]
  pipelines:
    profiles: {receivers: [ebpfprof], exporters: [otlp_grpc]}
    metrics: {receivers: [ebpfprof], exporters: [otlp_http]}
