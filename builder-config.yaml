# The manifest of the collector that `make build` puts in dist/.
dist:
  name: otelcol-ebpfprof
  description: OpenTelemetry Collector with the ebpfprof receiver
  version: 0.1.0-dev
  output_path: ./dist

receivers:
  - gomod: github.com/ebpfprof/ebpfprof v0.0.0
    import: github.com/ebpfprof/ebpfprof/receiver/ebpfprofreceiver
  # For a gateway.
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver v0.165.0

processors:
  - gomod: go.opentelemetry.io/collector/processor/memorylimiterprocessor v0.165.0
  - gomod: go.opentelemetry.io/collector/processor/batchprocessor v0.165.0

exporters:
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/otlphttpexporter v0.165.0
  - gomod: go.opentelemetry.io/collector/exporter/debugexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter v0.165.0
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/exporter/prometheusexporter v0.165.0

extensions:
  - gomod: github.com/open-telemetry/opentelemetry-collector-contrib/extension/storage/filestorage v0.165.0

providers:
  - gomod: go.opentelemetry.io/collector/confmap/provider/envprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/fileprovider v1.71.0
  - gomod: go.opentelemetry.io/collector/confmap/provider/yamlprovider v1.71.0

replaces:
  # The path is relative to output_path.
  - github.com/ebpfprof/ebpfprof => ../
