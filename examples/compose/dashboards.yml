apiVersion: 1
providers:
  - {name: ebpfprof, type: file, options: {path: /var/lib/grafana/dashboards}}
