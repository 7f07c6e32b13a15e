# Rules for Prometheus. Most need no `for`: a leak verdict already rests on several intervals of
# growth, and a loss does not go away. Some backends add _total to the collector's own metrics.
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

      - alert: MemoryRunningOut
        expr: ebpfprof_memory_time_to_limit_seconds < 2 * 3600
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} (pid {{ $labels.process_pid }}) will be out of memory in about {{ $value | humanizeDuration }}"
          description: The leak_space profile names the cause if there is a verdict, and the collector's log says what to try if not.

      - alert: MemoryGrowthUnexplained
        expr: ebpfprof_memory_unexplained_bytes > 2^28 and ebpfprof_memory_growth_bytes_per_second > 1024
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} (pid {{ $labels.process_pid }}) has grown by {{ $value | humanize1024 }}B that no stack explains, and goes on"
          description: The resident_space profile has the region, and the collector's log says what to try.

      - alert: ProcessKilledForMemory
        # A process has this series only at its end.
        expr: max_over_time(ebpfprof_process_ends_total{ebpfprof_process_end="oom_kill"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The kernel killed {{ $labels.job }} (pid {{ $labels.process_pid }}) for lack of memory"
          description: The collector's log has its largest regions and stacks.

      - alert: ProfilerLosingData
        # The causes that are left out make no figure too low.
        expr: increase({__name__=~"otelcol_ebpfprof_lost_events(_total)?", cause!~"unfinished_call|mapping_records|kernel_heap_nested"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The profiler on {{ $labels.instance }} is losing data: {{ $labels.cause }}"
          description: Some figures are too low. docs/limits.md says what to raise for each cause.

      - alert: ProfilerCannotExport
        expr: sum by (instance, exporter) (label_replace(increase({__name__=~"otelcol_exporter_send_failed_profile_samples(_total)?"}[10m]), "signal", "profiles", "", "")
          or increase({__name__=~"otelcol_exporter_send_failed_metric_points(_total)?"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The exporter {{ $labels.exporter }} on {{ $labels.instance }} cannot send"
          description: The collector's log has the backend's answer.
