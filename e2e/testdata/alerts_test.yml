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
    promql_expr_test:
      - expr: count by (alertname, job, cause, exporter) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="HeapLeakGrowing", job="grows"}', value: 1}
          - {labels: '{alertname="ProfilerLosingData", cause="free"}', value: 1}
          - {labels: '{alertname="ProfilerCannotExport", exporter="a"}', value: 1}
          - {labels: '{alertname="ProfilerCannotExport", exporter="b"}', value: 1}
