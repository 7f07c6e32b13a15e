# Rules for Prometheus. They need no `for`: a leak verdict already rests on several
# intervals of growth, and a loss does not go away.
groups:
  - name: ebpfprof
    rules:
      - alert: HeapLeakGrowing
        expr: ebpfprof_heap_leaked_bytes > 2^20 and delta(ebpfprof_heap_leaked_bytes[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} (pid {{ $labels.process_pid }}) has leaked {{ $value | humanize1024 }}B, and goes on"
          description: The leak_space profile of this process names the lines.

      - alert: ProfilerLosingData
        # The causes that are left out make no figure too low.
        expr: increase(otelcol_ebpfprof_lost_events{cause!~"unfinished_call|mapping_records|kernel_heap_nested"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The profiler on {{ $labels.instance }} is losing data: {{ $labels.cause }}"
          description: Some figures are too low. docs/limits.md says what to raise for each cause.

      - alert: ProfilerCannotExport
        expr: sum by (instance, exporter) (label_replace(increase(otelcol_exporter_send_failed_profile_samples[10m]), "signal", "profiles", "", "")
          or increase(otelcol_exporter_send_failed_metric_points[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The exporter {{ $labels.exporter }} on {{ $labels.instance }} cannot send"
          description: The collector's log has the backend's answer.
