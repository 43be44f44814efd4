# For your own queries: neither the dashboards nor the alerts need these. Each gives a workload one series.
groups:
  - name: stallscope.recording
    rules:
      # To get the ratio of several workloads, sum these two and divide.
      - record: workload:stallscope_stalled_seconds:rate5m
        expr: sum without (state, class) (rate(stallscope_thread_seconds_total{class="stalled"}[5m]))

      - record: workload:stallscope_active_seconds:rate5m
        expr: sum without (state, class) (rate(stallscope_thread_seconds_total{class=~"stalled|working"}[5m]))

      # Absent for a workload that was not active.
      - record: workload:stallscope_stall_ratio:rate5m
        expr: workload:stallscope_stalled_seconds:rate5m / (workload:stallscope_active_seconds:rate5m > 0)
