apiVersion: 1
providers:
  - name: stallscope
    type: file
    folder: stallscope
    options:
      path: /etc/grafana/dashboards
