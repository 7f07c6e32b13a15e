# The demo's leaky shop, a collector, Pyroscope, Prometheus and Grafana with the dashboard.
#
#   docker compose -f examples/compose/compose.yaml up --build
#
# Then open http://localhost:3000/d/ebpfprof. The leak shows after about four minutes.
name: ebpfprof
services:
  shop:
    image: gcc:14
    volumes: [../demo:/src:ro]
    command: sh -c "cc -O2 -g -o /tmp/shop /src/shop.c && exec /tmp/shop"
    init: true

  collector:
    build: {context: ../.., dockerfile: examples/Dockerfile}
    # It sees the shop's container alone. For every process, use `host`.
    pid: service:shop
    cap_drop: [ALL]
    cap_add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG]
    volumes: [./collector.yaml:/etc/ebpfprof/config.yaml:ro]

  pyroscope:
    image: grafana/pyroscope:latest

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --enable-feature=native-histograms]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:latest
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
    volumes:
      - ./datasources.yml:/etc/grafana/provisioning/datasources/ebpfprof.yml:ro
      - ./dashboards.yml:/etc/grafana/provisioning/dashboards/ebpfprof.yml:ro
      - ../grafana/dashboard.json:/var/lib/grafana/dashboards/ebpfprof.json:ro
