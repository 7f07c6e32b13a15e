rule_files: [../../examples/grafana/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ebpfprof_heap_leaked_bytes{job="grows"}', values: 2000000+1000x20}
      - {series: 'ebpfprof_heap_leaked_bytes{job="stopped"}', values: 2000000+1000x5 2005000+0x15}
      - {series: 'ebpfprof_heap_leaked_bytes{job="tiny"}', values: 0+10x20}
      - {series: 'otelcol_ebpfprof_lost_events{cause="free"}', values: 0+1x20}
      - {series: 'otelcol_ebpfprof_lost_events{cause="allocation"}', values: 7+0x20}
      - {series: 'otelcol_ebpfprof_lost_events{cause="unfinished_call"}', values: 0+1x20}
      - {series: 'otelcol_exporter_send_failed_profile_samples{exporter="a"}', values: 0+0x20}
      - {series: 'otelcol_exporter_send_failed_metric_points{exporter="a"}', values: 0+1x20}
      - {series: 'otelcol_exporter_send_failed_profile_samples{exporter="b"}', values: 0+1x20}
      - {series: 'otelcol_exporter_send_failed_profile_samples{exporter="c"}', values: 0+0x20}
      - {series: 'otelcol_ebpfprof_lost_events_total{cause="cpu_sample"}', values: 0+1x20}
      - {series: 'ebpfprof_memory_time_to_limit_seconds{job="soon"}', values: 3000-60x20}
      - {series: 'ebpfprof_memory_time_to_limit_seconds{job="far"}', values: 90000-60x20}
      - {series: 'ebpfprof_memory_time_to_limit_seconds{job="starting"}', values: _x17 600+0x3}
      - {series: 'ebpfprof_process_ends_total{job="killed", ebpfprof_process_end="oom_kill"}', values: _x14 1 stale}
      - {series: 'ebpfprof_process_ends_total{job="done", ebpfprof_process_end="exit"}', values: _x14 1 stale}
    promql_expr_test:
      - expr: count by (alertname, job, cause, exporter) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HeapLeakGrowing", job="grows"}', value: 1}
          - {labels: '{alertname="MemoryRunningOut", job="soon"}', value: 1}
          - {labels: '{alertname="ProcessKilledForMemory", job="killed"}', value: 1}
          - {labels: '{alertname="ProfilerLosingData", cause="free"}', value: 1}
          - {labels: '{alertname="ProfilerLosingData", cause="cpu_sample"}', value: 1}
          - {labels: '{alertname="ProfilerCannotExport", exporter="a"}', value: 1}
          - {labels: '{alertname="ProfilerCannotExport", exporter="b"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'ebpfprof_memory_unexplained_bytes{job="grows"}', values: 300000000+1000000x40}
      - {series: 'ebpfprof_memory_growth_bytes_per_second{job="grows"}', values: 16000+0x40}
      - {series: 'ebpfprof_memory_unexplained_bytes{job="warm"}', values: 300000000+0x40}
      - {series: 'ebpfprof_memory_growth_bytes_per_second{job="warm"}', values: 16000+0x10 0+0x30}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="MemoryGrowthUnexplained", job="grows"}', value: 1}
