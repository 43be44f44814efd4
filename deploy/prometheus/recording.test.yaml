# promtool test rules deploy/prometheus/*.test.yaml
rule_files: [../helm/stallscope/rules/recording.yaml]

tests:
  - name: the ratio is stalled over active time, and absent for a workload that only waits
    interval: 1m
    input_series:
      - { series: 'stallscope_thread_seconds_total{cgroup="/db", class="working", state="running"}', values: 0+30x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/db", class="stalled", state="runqueue"}', values: 0+60x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/db", class="stalled", state="io"}', values: 0+30x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/db", class="waiting", state="futex"}', values: 0+600x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/cron", class="working", state="running"}', values: 1+0x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/cron", class="stalled", state="runqueue"}', values: 1+0x10 }
      - { series: 'stallscope_thread_seconds_total{cgroup="/cron", class="idle", state="sleep"}', values: 0+60x10 }
    promql_expr_test:
      - expr: workload:stallscope_stalled_seconds:rate5m > 0
        eval_time: 10m
        exp_samples: [{ labels: 'workload:stallscope_stalled_seconds:rate5m{cgroup="/db"}', value: 1.5 }]
      - expr: workload:stallscope_active_seconds:rate5m > 0
        eval_time: 10m
        exp_samples: [{ labels: 'workload:stallscope_active_seconds:rate5m{cgroup="/db"}', value: 2 }]
      - expr: workload:stallscope_stall_ratio:rate5m
        eval_time: 10m
        exp_samples: [{ labels: 'workload:stallscope_stall_ratio:rate5m{cgroup="/db"}', value: 0.75 }]
