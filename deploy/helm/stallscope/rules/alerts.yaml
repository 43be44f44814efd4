# docs/alerts.md says what to do about each. A workload is named by its cgroup, or else by its pod or owner.
groups:
  - name: stallscope.workloads
    rules:
      # It has held for 10 of the last 15 minutes; with a hung mount or a stuck thread, 90 s of the last 10.
      # With no `for`, a short pause doesn't start the clock again. A hog that waits behind itself is
      # left to its victims' alerts, and a caller to its peer's. A peer that was as slow a day ago is
      # slow by design. The three alerts after this one give way to it.
      - alert: StallscopeDiagnosis
        expr: |
          rate(stallscope_diagnosed_seconds_total{kind!~"mount_hung|cpu_own_threads|slow_peer|dns|connect|network|child", cgroup!="/", cgroup!="(overflow)"}[15m]) > 0.66
          or rate(stallscope_diagnosed_seconds_total{kind="mount_hung"}[10m]) > 0.15
          or (
            rate(stallscope_diagnosed_seconds_total{kind=~"cpu_neighbour|cpu_quota"}[10m]) > 0.15
            and ignoring (state, kind, culprit, culprit_namespace)
            max_over_time(stallscope_oldest_stall_seconds{state=~"runqueue|throttled"}[5m]) > 120
          )
          or (
            rate(stallscope_diagnosed_seconds_total{kind=~"disk_.+|memory_.+|kernel_lock"}[10m]) > 0.15
            and ignoring (state, kind, culprit, culprit_namespace)
            max_over_time(stallscope_oldest_stall_seconds{state=~"io|memory|kernel"}[5m]) > 120
          )
          or (
            rate(stallscope_diagnosed_seconds_total{kind="cpu_own_threads", cgroup!="/", cgroup!="(overflow)"}[15m]) > 0.66
            unless on (instance, cgroup, namespace, owner) (
              label_replace(
                sum by (instance, culprit) (rate(stallscope_diagnosed_seconds_total{culprit=~"/.*", cgroup!="/"}[15m]) > 0.5),
                "cgroup", "$1", "culprit", "(.*)"
              )
              or label_replace(label_replace(
                sum by (instance, culprit_namespace, culprit) (rate(stallscope_diagnosed_seconds_total{culprit_namespace!="", cgroup!="/"}[15m]) > 0.5),
                "owner", "$1", "culprit", "(.*)"), "namespace", "$1", "culprit_namespace", "(.*)"
              )
            )
          )
          or (
            rate(stallscope_diagnosed_seconds_total{kind=~"slow_peer|dns|connect|network|child"}[15m]) > 0.66
            unless on (namespace, owner, container, cgroup, kind, culprit_namespace, culprit)
            rate(stallscope_diagnosed_seconds_total{kind=~"slow_peer|network|child"}[2h] offset 23h) > 0.3
            unless on (instance, culprit_namespace, culprit) label_join(label_join(
              sum by (instance, namespace, owner, cgroup) (
                rate(stallscope_diagnosed_seconds_total{kind!="slow_peer", cgroup!="/"}[15m]) > 0.5
                or rate(stallscope_diagnosed_seconds_total{kind="slow_peer", culprit=""}[15m]) > 0.5
              ), "culprit", "", "owner", "cgroup"), "culprit_namespace", "", "namespace"
            )
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.cgroup (printf "%s/%s" $labels.namespace (or $labels.pod $labels.owner)) }}
            {{- with $labels.container }} ({{ . }}){{ end }} is slow because it
            {{- $culprit := $labels.culprit }}
            {{- with $labels.culprit_namespace }}{{ $culprit = printf "%s/%s" . $culprit }}{{ end }}
            {{- if eq $labels.kind "cpu_neighbour" }} waits for CPUs that {{ with $culprit }}{{ . }} is{{ else }}others are{{ end }} using
            {{- else if eq $labels.kind "cpu_own_threads" }} has more busy threads than CPUs
            {{- else if eq $labels.kind "cpu_quota" }} is at a CPU limit
            {{- else if eq $labels.kind "mount_hung" }} waits for a mount that is hung or frozen{{ with $culprit }}, whose FUSE daemon is in {{ . }}{{ end }}
            {{- else if eq $labels.kind "slow_peer" }} waits for replies from {{ or $culprit "a service on another node" }}
            {{- else if eq $labels.kind "dns" }} waits for name lookups{{ with $culprit }} at {{ . }}{{ end }}
            {{- else if eq $labels.kind "connect" }} can't connect to {{ or $culprit "a service" }}
            {{- else if eq $labels.kind "network" }} waits for a network that is slow or loses packets
            {{- else if eq $labels.kind "child" }} waits for a command that it runs
            {{- else if eq $labels.kind "disk_neighbour" }} waits for a disk that {{ with $culprit }}{{ . }} keeps{{ else }}others keep{{ end }} busy
            {{- else if eq $labels.kind "disk_limit" }} is at an I/O limit
            {{- else if eq $labels.kind "disk_slow" }} waits for a disk that is slow, or full of its own requests
            {{- else if eq $labels.kind "memory_limit" }} is short of memory under a limit
            {{- else if eq $labels.kind "memory_node" }} is on a node that is short of memory{{ with $culprit }}, much of which {{ . }} has taken{{ end }}
            {{- else if eq $labels.kind "file_lock" }} waits for a lock on a file{{ with $culprit }}, which {{ . }} holds{{ end }}
            {{- else if eq $labels.kind "kernel_lock" }} waits for a lock in the kernel{{ with $culprit }}, which {{ . }} holds{{ end }}
            {{- else if eq $labels.kind "app_lock" }} waits for a lock of its own
            {{- else if eq $labels.kind "gc" }} is paused for garbage collection
            {{- else if eq $labels.kind "busy_thread" }} blocks its event loop while requests wait
            {{- else }} has the diagnosis {{ $labels.kind }}{{ end }}.
          description: For the evidence and the remedy, run `stallscope explain --since 15m` on {{ $labels.instance }}.
          runbook: docs/alerts.md#{{ $labels.kind }}

      # Waiting behind its own threads, or for a CPU to wake, doesn't count.
      # The floor of 0.1 s a second keeps idle sidecars out. The last part keeps out healthy servers,
      # which spend much of their active time in short waits behind their clients.
      - alert: StallscopeStarvedOfCpu
        expr: |
          (
            sum without (culprit, culprit_namespace, culprit_kind) (
              rate(stallscope_runqueue_blame_seconds_total{culprit_kind!~"self|idle", cgroup!="/", cgroup!="(overflow)"}[5m])
            ) > 0.1
          )
          / sum without (state, class) (rate(stallscope_thread_seconds_total{class=~"stalled|working"}[5m]))
          > 0.25
          and (
            sum without (state) (rate(stallscope_held_up_seconds_total{state="runqueue"}[5m])) > 0.1
          )
          / sum without (state, class) (rate(stallscope_thread_seconds_total{class=~"stalled|working"}[5m]))
          > 0.25
          unless ignoring (kind, culprit, culprit_namespace)
          rate(stallscope_diagnosed_seconds_total{kind="cpu_neighbour"}[15m]) > 0.66
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A workload waits for CPUs that others are using.
          # As a label, a change of culprit would restart the alert.
          description: >-
            {{ or $labels.cgroup (printf "%s/%s" $labels.namespace (or $labels.pod $labels.owner)) }}
            {{- with $labels.container }} ({{ . }}){{ end }} on {{ $labels.instance }}
            spends {{ $value | humanizePercentage }} of its active time waiting for a CPU
            {{- $own := printf "instance=%q, namespace=%q, owner=%q, pod=%q, container=%q, cgroup=%q"
            $labels.instance $labels.namespace $labels.owner $labels.pod $labels.container $labels.cgroup }}
            {{- range printf "topk(1, rate(stallscope_runqueue_blame_seconds_total{%s, culprit_kind!~'self|idle'}[5m]))" $own | query }}
            {{- if .Labels.culprit }}, above all behind {{ with .Labels.culprit_namespace }}{{ . }}/{{ end }}{{ .Labels.culprit }}
            {{- else if eq .Labels.culprit_kind "kernel" }}, above all behind kernel threads{{ end }}
            {{- end }}.
          runbook: docs/alerts.md#stallscopestarvedofcpu

      - alert: StallscopeThrottled
        expr: |
          (
            sum without (state) (
              rate(stallscope_held_up_seconds_total{state="throttled", cgroup!="(overflow)"}[5m])
            ) > 0.1
          )
          / sum without (state, class) (rate(stallscope_thread_seconds_total{class=~"stalled|working"}[5m]))
          > 0.25
          unless ignoring (kind, culprit, culprit_namespace)
          rate(stallscope_diagnosed_seconds_total{kind="cpu_quota", cgroup!="/"}[15m]) > 0.66
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A CPU quota holds a workload back.
          description: >-
            {{ or $labels.cgroup (printf "%s/%s" $labels.namespace (or $labels.pod $labels.owner)) }}
            {{- with $labels.container }} ({{ . }}){{ end }} on {{ $labels.instance }}
            is throttled for {{ $value | humanizePercentage }} of its active time.
          runbook: docs/alerts.md#stallscopethrottled

      # The gauge is the age of one stall, so many short ones never add up to this.
      # Ages start again when the agent or a failed collector does, and the window bridges that.
      - alert: StallscopeStuckThread
        expr: |
          max_over_time(stallscope_oldest_stall_seconds{state=~"io|memory|kernel"}[5m]) > 120
          unless ignoring (state, kind, culprit, culprit_namespace)
          rate(stallscope_diagnosed_seconds_total{kind=~"mount_hung|disk_.+|memory_.+|kernel_lock"}[10m]) > 0.15
          or
          max_over_time(stallscope_oldest_stall_seconds{state!~"io|memory|kernel"}[5m]) > 120
          unless ignoring (state, kind, culprit, culprit_namespace)
          rate(stallscope_diagnosed_seconds_total{kind=~"cpu_neighbour|cpu_quota"}[10m]) > 0.15
        labels:
          severity: warning
        annotations:
          summary: A thread has been in one stall for over two minutes.
          description: >-
            {{ or $labels.cgroup (printf "%s/%s" $labels.namespace (or $labels.pod $labels.owner)) }}
            {{- with $labels.container }} ({{ . }}){{ end }} on {{ $labels.instance }}
            has a thread that has been in the state {{ $labels.state }} for {{ $value | humanizeDuration }}.
          runbook: docs/alerts.md#stallscopestuckthread

  - name: stallscope.agent
    rules:
      # The agent restarts a failed collector, so it may leave that state for a while.
      - alert: StallscopeCollectorFailed
        expr: max_over_time(stallscope_collector_state{state="failed"}[5m]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A collector has failed, so its metrics are missing.
          description: The {{ $labels.collector }} collector on {{ $labels.instance }} has failed.
          runbook: docs/alerts.md#stallscopecollectorfailed

      # `for` is longer than the window, so one burst never fires it.
      - alert: StallscopeDataLost
        expr: rate(stallscope_dropped_total[10m]) > 0.2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The agent keeps losing data.
          description: >-
            The {{ $labels.component }} component on {{ $labels.instance }}
            loses {{ $value | humanize }} records a second, for the reason {{ $labels.reason }}.
          runbook: docs/alerts.md#stallscopedatalost
