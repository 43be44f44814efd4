# Prometheus's settings in compose.yaml.
global:
  # grafana/datasources.yaml has the same interval.
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files:
  - rules/*.yaml

scrape_configs:
  - job_name: stallscope
    # With Prometheus 3.8 or later, add this. Earlier versions refuse it.
    # scrape_native_histograms: true
    static_configs:
      - targets: ["agent:9747"]
