# The agent, Prometheus, Jaeger and Grafana on one Linux machine. From the root of the repository:
#
#   docker compose -f deploy/docker/compose.yaml up --build
#
# Only the agent's page asks for a password, which is $STALLSCOPE_DEBUG_TOKEN. So every port is
# published on loopback only.
name: stallscope

services:
  agent:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    environment:
      STALLSCOPE_CONFIG: /etc/stallscope/agent.toml
      # Without one, port 9748 refuses the host, whose users the agent can't tell apart.
      STALLSCOPE_HTTP__DEBUG_TOKEN: ${STALLSCOPE_DEBUG_TOKEN:-}
    # The agent measures the threads of its own PID namespace.
    pid: host
    cap_drop: [ALL]
    cap_add:
      - BPF # loads the programs
      - PERFMON # attaches them, and lets them read the kernel's memory
      - SYSLOG # shows the addresses in /proc/kallsyms
    security_opt: ["no-new-privileges:true"]
    read_only: true
    ulimits:
      memlock: -1 # Linux 5.10 counts BPF maps against it
    ports:
      - 127.0.0.1:9747:9747
      - 127.0.0.1:9748:9748
    volumes:
      - ./agent.toml:/etc/stallscope/agent.toml:ro
      # For CPU weights and quotas.
      - /sys/fs/cgroup:/sys/fs/cgroup:ro
      # For containers' names. It also holds their variables and logs; without it, they have only their cgroup's path.
      - ${DOCKER_DATA_ROOT:-/var/lib/docker}/containers:/host/var/lib/docker/containers:ro

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      # From version 3.9, native histograms need the key that prometheus.yaml names instead.
      - --enable-feature=native-histograms,exemplar-storage
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../helm/stallscope/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus

  # Keeps its traces in memory.
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    ports:
      - 127.0.0.1:16686:16686

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # a viewer can't use Explore
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cluster.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/stallscope.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/stallscope.yaml:ro
      - ../helm/stallscope/dashboards:/etc/grafana/dashboards:ro

volumes:
  prometheus:
