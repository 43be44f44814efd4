# promtool test rules deploy/prometheus/*.test.yaml
# 0+30x40 is half a second each second, for 40 minutes.
rule_files: [../helm/stallscope/rules/alerts.yaml]

tests:
  - name: a starved pod fires after 15 minutes, and goes on firing when its culprit changes
    interval: 1m
    input_series:
      - series: stallscope_thread_seconds_total{instance="n1", namespace="shop", owner="api", pod="api-1", container="app", class="working", state="running"}
        values: 0+15x40
      - series: stallscope_thread_seconds_total{instance="n1", namespace="shop", owner="api", pod="api-1", container="app", class="stalled", state="runqueue"}
        values: 0+45x40
      - series: stallscope_held_up_seconds_total{instance="n1", namespace="shop", owner="api", pod="api-1", container="app", state="runqueue"}
        values: 0+45x40
      - series: stallscope_runqueue_blame_seconds_total{instance="n1", namespace="shop", owner="api", pod="api-1", container="app", culprit_kind="pod", culprit_namespace="jobs", culprit="batch"}
        values: 0+45x20 900 stale
      - series: stallscope_runqueue_blame_seconds_total{instance="n1", namespace="shop", owner="api", pod="api-1", container="app", culprit_kind="kernel"}
        values: _x20 45+45x20
    alert_rule_test:
      - { alertname: StallscopeStarvedOfCpu, eval_time: 14m }
      - alertname: StallscopeStarvedOfCpu
        eval_time: 19m
        exp_alerts:
          - exp_labels: &api { severity: warning, instance: n1, namespace: shop, owner: api, pod: api-1, container: app }
            exp_annotations:
              summary: A workload waits for CPUs that others are using.
              description: shop/api-1 (app) on n1 spends 75% of its active time waiting for a CPU, above all behind jobs/batch.
              runbook: docs/alerts.md#stallscopestarvedofcpu
      - alertname: StallscopeStarvedOfCpu
        eval_time: 30m
        exp_alerts:
          - exp_labels: *api
            exp_annotations:
              summary: A workload waits for CPUs that others are using.
              description: shop/api-1 (app) on n1 spends 75% of its active time waiting for a CPU, above all behind kernel threads.
              runbook: docs/alerts.md#stallscopestarvedofcpu

  - name: outside Kubernetes, a cgroup's name stays text
    interval: 1m
    input_series:
      - series: stallscope_thread_seconds_total{instance="n1", cgroup="/a\\x2d\"}", class="stalled", state="runqueue"}
        values: 0+60x20
      - series: stallscope_held_up_seconds_total{instance="n1", cgroup="/a\\x2d\"}", state="runqueue"}
        values: 0+60x20
      - series: stallscope_runqueue_blame_seconds_total{instance="n1", cgroup="/a\\x2d\"}", culprit_kind="cgroup", culprit="/hog"}
        values: 0+60x20
    alert_rule_test:
      - alertname: StallscopeStarvedOfCpu
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: '/a\x2d"}' }
            exp_annotations:
              summary: A workload waits for CPUs that others are using.
              description: /a\x2d"} on n1 spends 100% of its active time waiting for a CPU, above all behind /hog.
              runbook: docs/alerts.md#stallscopestarvedofcpu

  - name: an idle sidecar, a big service, a job behind itself, a proxy on an empty node and the overflow are neither starved nor throttled
    interval: 1m
    input_series:
      # Stalled for nearly all of its active time, which is 20 ms a second.
      - { series: 'stallscope_thread_seconds_total{pod="sidecar", class="working", state="running"}', values: 0+0.01x30 }
      - { series: 'stallscope_thread_seconds_total{pod="sidecar", class="stalled", state="runqueue"}', values: 0+0.6x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="sidecar", state="runqueue"}', values: 0+0.6x30 }
      - { series: 'stallscope_thread_seconds_total{pod="sidecar", class="stalled", state="throttled"}', values: 0+0.6x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="sidecar", state="throttled"}', values: 0+0.6x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="sidecar", culprit_kind="other"}', values: 0+0.6x30 }
      # Stalled for two seconds a second, on 20 CPUs.
      - { series: 'stallscope_thread_seconds_total{pod="big", class="working", state="running"}', values: 0+1200x30 }
      - { series: 'stallscope_thread_seconds_total{pod="big", class="stalled", state="runqueue"}', values: 0+60x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="big", state="runqueue"}', values: 0+60x30 }
      - { series: 'stallscope_thread_seconds_total{pod="big", class="stalled", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="big", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="big", culprit_kind="other"}', values: 0+60x30 }
      - { series: 'stallscope_thread_seconds_total{pod="job", class="stalled", state="runqueue"}', values: 0+600x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="job", state="runqueue"}', values: 0+600x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="job", culprit_kind="self"}', values: 0+600x30 }
      - { series: 'stallscope_thread_seconds_total{pod="proxy", class="stalled", state="runqueue"}', values: 0+12x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="proxy", state="runqueue"}', values: 0+12x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="proxy", culprit_kind="idle"}', values: 0+12x30 }
      - { series: 'stallscope_thread_seconds_total{cgroup="(overflow)", class="stalled", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_held_up_seconds_total{cgroup="(overflow)", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{cgroup="(overflow)", culprit_kind="other"}', values: 0+60x30 }
    alert_rule_test:
      - { alertname: StallscopeStarvedOfCpu, eval_time: 30m }
      - { alertname: StallscopeThrottled, eval_time: 30m }

  - name: a healthy server whose many waits behind its clients are nearly all short is not starved
    interval: 1m
    input_series:
      - { series: 'stallscope_thread_seconds_total{pod="db", class="working", state="running"}', values: 0+70x30 }
      - { series: 'stallscope_thread_seconds_total{pod="db", class="stalled", state="runqueue"}', values: 0+280x30 }
      - { series: 'stallscope_held_up_seconds_total{pod="db", state="runqueue"}', values: 0+18x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="db", culprit_kind="pod", culprit="client"}', values: 0+120x30 }
      - { series: 'stallscope_thread_seconds_total{pod="api", class="working", state="running"}', values: 0+6x30 }
      - { series: 'stallscope_thread_seconds_total{pod="api", class="stalled", state="runqueue"}', values: 0+15x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{pod="api", culprit_kind="pod", culprit="db"}', values: 0+12x30 }
    alert_rule_test:
      - { alertname: StallscopeStarvedOfCpu, eval_time: 30m }

  - name: a throttled owner fires after 15 minutes, however many idle threads it has
    interval: 1m
    input_series:
      - series: stallscope_thread_seconds_total{instance="n1", namespace="shop", owner="api", class="working", state="running"}
        values: 0+30x20
      - series: stallscope_thread_seconds_total{instance="n1", namespace="shop", owner="api", class="stalled", state="throttled"}
        values: 0+30x20
      - series: stallscope_held_up_seconds_total{instance="n1", namespace="shop", owner="api", state="throttled"}
        values: 0+30x20
      - series: stallscope_thread_seconds_total{instance="n1", namespace="shop", owner="api", class="idle", state="poll"}
        values: 0+6000x20
    alert_rule_test:
      - { alertname: StallscopeThrottled, eval_time: 14m }
      - alertname: StallscopeThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, namespace: shop, owner: api }
            exp_annotations:
              summary: A CPU quota holds a workload back.
              description: shop/api on n1 is throttled for 50% of its active time.
              runbook: docs/alerts.md#stallscopethrottled

  - name: one long stall fires until 5 minutes after it ends, and many short ones never do
    interval: 1m
    input_series:
      - { series: 'stallscope_oldest_stall_seconds{instance="n1", cgroup="/db", state="io"}', values: 30+60x5 stale }
      - { series: 'stallscope_oldest_stall_seconds{instance="n1", cgroup="/backup", state="io"}', values: 5+0x10 }
    alert_rule_test:
      - { alertname: StallscopeStuckThread, eval_time: 1m }
      - alertname: StallscopeStuckThread
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: /db, state: io }
            exp_annotations:
              summary: A thread has been in one stall for over two minutes.
              description: /db on n1 has a thread that has been in the state io for 5m 30s.
              runbook: docs/alerts.md#stallscopestuckthread
      - { alertname: StallscopeStuckThread, eval_time: 11m }

  - name: a collector that keeps failing fires, and one that recovers or is unsupported doesn't
    interval: 1m
    input_series:
      - { series: 'stallscope_collector_state{instance="n1", collector="offcpu", state="failed"}', values: 1+0x5 0 0 1+0x8 }
      - { series: 'stallscope_collector_state{instance="n2", collector="offcpu", state="failed"}', values: 1+0x5 0+0x10 }
      - { series: 'stallscope_collector_state{instance="n2", collector="lbr", state="unsupported"}', values: 1+0x15 }
    alert_rule_test:
      - { alertname: StallscopeCollectorFailed, eval_time: 14m }
      - alertname: StallscopeCollectorFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, collector: offcpu, state: failed }
            exp_annotations:
              summary: A collector has failed, so its metrics are missing.
              description: The offcpu collector on n1 has failed.
              runbook: docs/alerts.md#stallscopecollectorfailed

  - name: a steady loss fires, and a burst or a trickle doesn't
    interval: 1m
    input_series:
      - { series: 'stallscope_dropped_total{instance="n1", component="otlp", reason="queue_full"}', values: 0+120x30 }
      - { series: 'stallscope_dropped_total{instance="n2", component="otlp", reason="queue_full"}', values: 1 1 90000+0x28 }
      - { series: 'stallscope_dropped_total{instance="n3", component="offcpu", reason="missed_switch"}', values: 0+6x30 }
    alert_rule_test:
      - { alertname: StallscopeDataLost, eval_time: 10m }
      - alertname: StallscopeDataLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, component: otlp, reason: queue_full }
            exp_annotations:
              summary: The agent keeps losing data.
              description: The otlp component on n1 loses 2 records a second, for the reason queue_full.
              runbook: docs/alerts.md#stallscopedatalost

  - name: a caller leaves the page to a peer that has a cause, and a peer that is always slow pages only at first
    interval: 5m
    input_series:
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", namespace="shop", owner="api", kind="slow_peer", culprit_namespace="shop", culprit="db"}', values: 0+300x12 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", namespace="shop", owner="db", kind="cpu_quota"}', values: 0+300x12 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/chat", kind="slow_peer"}', values: 0+300x320 }
    alert_rule_test:
      - { alertname: StallscopeDiagnosis, eval_time: 25h }
      - alertname: StallscopeDiagnosis
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, namespace: shop, owner: db, kind: cpu_quota }
            exp_annotations:
              summary: shop/db is slow because it is at a CPU limit.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#cpu_quota
          - exp_labels: { severity: warning, instance: n1, cgroup: /chat, kind: slow_peer }
            exp_annotations:
              summary: /chat is slow because it waits for replies from a service on another node.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#slow_peer

  - name: each kind of wait for others has its words
    interval: 1m
    input_series:
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/dns", kind="dns", culprit_namespace="kube-system", culprit="coredns"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/connect", kind="connect"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/network", kind="network"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/child", kind="child"}', values: 0+60x15 }
    alert_rule_test:
      - alertname: StallscopeDiagnosis
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: /dns, kind: dns, culprit_namespace: kube-system, culprit: coredns }
            exp_annotations:
              summary: /dns is slow because it waits for name lookups at kube-system/coredns.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#dns
          - exp_labels: { severity: warning, instance: n1, cgroup: /connect, kind: connect }
            exp_annotations:
              summary: /connect is slow because it can't connect to a service.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#connect
          - exp_labels: { severity: warning, instance: n1, cgroup: /network, kind: network }
            exp_annotations:
              summary: /network is slow because it waits for a network that is slow or loses packets.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#network
          - exp_labels: { severity: warning, instance: n1, cgroup: /child, kind: child }
            exp_annotations:
              summary: /child is slow because it waits for a command that it runs.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#child

  - name: disks, memory and locks have their words, and a thread that is stuck on one pages once
    interval: 1m
    input_series:
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/disk_neighbour", kind="disk_neighbour", culprit="/backup"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/disk_limit", kind="disk_limit"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/disk_slow", kind="disk_slow"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/memory_limit", kind="memory_limit"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/memory_node", kind="memory_node", culprit="/leak"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/file_lock", kind="file_lock", culprit="/leader"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/kernel_lock", kind="kernel_lock"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/app_lock", kind="app_lock"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/gc", kind="gc"}', values: 0+60x15 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/busy_thread", kind="busy_thread"}', values: 0+60x15 }
      - { series: 'stallscope_oldest_stall_seconds{instance="n1", cgroup="/kernel_lock", state="kernel"}', values: 0+60x15 }
    alert_rule_test:
      - { alertname: StallscopeStuckThread, eval_time: 4m }
      - alertname: StallscopeDiagnosis
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: /kernel_lock, kind: kernel_lock }
            exp_annotations:
              summary: /kernel_lock is slow because it waits for a lock in the kernel.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#kernel_lock
      - alertname: StallscopeDiagnosis
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: /disk_neighbour, kind: disk_neighbour, culprit: /backup }
            exp_annotations:
              summary: /disk_neighbour is slow because it waits for a disk that /backup keeps busy.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#disk_neighbour
          - exp_labels: { severity: warning, instance: n1, cgroup: /disk_limit, kind: disk_limit }
            exp_annotations:
              summary: /disk_limit is slow because it is at an I/O limit.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#disk_limit
          - exp_labels: { severity: warning, instance: n1, cgroup: /disk_slow, kind: disk_slow }
            exp_annotations:
              summary: /disk_slow is slow because it waits for a disk that is slow, or full of its own requests.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#disk_slow
          - exp_labels: { severity: warning, instance: n1, cgroup: /memory_limit, kind: memory_limit }
            exp_annotations:
              summary: /memory_limit is slow because it is short of memory under a limit.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#memory_limit
          - exp_labels: { severity: warning, instance: n1, cgroup: /memory_node, kind: memory_node, culprit: /leak }
            exp_annotations:
              summary: /memory_node is slow because it is on a node that is short of memory, much of which /leak has taken.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#memory_node
          - exp_labels: { severity: warning, instance: n1, cgroup: /file_lock, kind: file_lock, culprit: /leader }
            exp_annotations:
              summary: /file_lock is slow because it waits for a lock on a file, which /leader holds.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#file_lock
          - exp_labels: { severity: warning, instance: n1, cgroup: /app_lock, kind: app_lock }
            exp_annotations:
              summary: /app_lock is slow because it waits for a lock of its own.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#app_lock
          - exp_labels: { severity: warning, instance: n1, cgroup: /gc, kind: gc }
            exp_annotations:
              summary: /gc is slow because it is paused for garbage collection.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#gc
          - exp_labels: { severity: warning, instance: n1, cgroup: /busy_thread, kind: busy_thread }
            exp_annotations:
              summary: /busy_thread is slow because it blocks its event loop while requests wait.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#busy_thread
          - exp_labels: { severity: warning, instance: n1, cgroup: /kernel_lock, kind: kernel_lock }
            exp_annotations:
              summary: /kernel_lock is slow because it waits for a lock in the kernel.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#kernel_lock

  - name: an incident pages once, with its verdict, and a brief diagnosis doesn't
    interval: 1m
    input_series:
      - { series: 'stallscope_thread_seconds_total{instance="n1", namespace="shop", pod="api-1", container="app", class="stalled", state="runqueue"}', values: 0+60x30 }
      - { series: 'stallscope_held_up_seconds_total{instance="n1", namespace="shop", pod="api-1", container="app", state="runqueue"}', values: 0+60x30 }
      - { series: 'stallscope_runqueue_blame_seconds_total{instance="n1", namespace="shop", pod="api-1", container="app", culprit_kind="pod", culprit="batch"}', values: 0+60x30 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", namespace="jobs", owner="batch", pod="batch-0", kind="cpu_own_threads"}', values: 0+60x30 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", namespace="shop", pod="api-1", container="app", kind="cpu_neighbour", culprit_namespace="jobs", culprit="batch"}', values: 0+60x30 }
      - { series: 'stallscope_thread_seconds_total{instance="n1", cgroup="/db", class="stalled", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_held_up_seconds_total{instance="n1", cgroup="/db", state="throttled"}', values: 0+60x30 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/db", kind="cpu_quota"}', values: 0+60x30 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/xz", kind="cpu_own_threads"}', values: 0+60x30 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/brief", kind="cpu_quota"}', values: 0+60x5 300 stale }
    alert_rule_test:
      - { alertname: StallscopeDiagnosis, eval_time: 9m }
      - { alertname: StallscopeStarvedOfCpu, eval_time: 20m }
      - { alertname: StallscopeThrottled, eval_time: 20m }
      - alertname: StallscopeDiagnosis
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, namespace: shop, pod: api-1, container: app, kind: cpu_neighbour, culprit_namespace: jobs, culprit: batch }
            exp_annotations:
              summary: shop/api-1 (app) is slow because it waits for CPUs that jobs/batch is using.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#cpu_neighbour
          - exp_labels: { severity: warning, instance: n1, cgroup: /db, kind: cpu_quota }
            exp_annotations:
              summary: /db is slow because it is at a CPU limit.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#cpu_quota
          - exp_labels: { severity: warning, instance: n1, cgroup: /xz, kind: cpu_own_threads }
            exp_annotations:
              summary: /xz is slow because it has more busy threads than CPUs.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#cpu_own_threads

  - name: a hung mount pages within two minutes, and its stuck thread doesn't, during it or after
    interval: 1m
    input_series:
      - { series: 'stallscope_oldest_stall_seconds{instance="n1", cgroup="/media", state="io"}', values: 5+60x5 stale }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/media", kind="mount_hung", culprit="/s3fs"}', values: 0+60x5 300 stale }
    alert_rule_test:
      - { alertname: StallscopeStuckThread, eval_time: 2m }
      - { alertname: StallscopeStuckThread, eval_time: 9m }
      - { alertname: StallscopeDiagnosis, eval_time: 16m }
      - alertname: StallscopeDiagnosis
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, cgroup: /media, kind: mount_hung, culprit: /s3fs }
            exp_annotations:
              summary: /media is slow because it waits for a mount that is hung or frozen, whose FUSE daemon is in /s3fs.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#mount_hung

  - name: a thread that is stuck behind a hog pages as soon as it would alone, and the hog doesn't
    interval: 1m
    input_series:
      - { series: 'stallscope_oldest_stall_seconds{instance="n1", cgroup="/db", state="runqueue"}', values: 5+60x20 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/db", kind="cpu_neighbour", culprit="/hog"}', values: 0+60x20 }
      - { series: 'stallscope_diagnosed_seconds_total{instance="n1", cgroup="/hog", kind="cpu_own_threads"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: StallscopeStuckThread, eval_time: 3m }
      - alertname: StallscopeDiagnosis
        eval_time: 3m
        exp_alerts: &victim
          - exp_labels: { severity: warning, instance: n1, cgroup: /db, kind: cpu_neighbour, culprit: /hog }
            exp_annotations:
              summary: /db is slow because it waits for CPUs that /hog is using.
              description: For the evidence and the remedy, run `stallscope explain --since 15m` on n1.
              runbook: docs/alerts.md#cpu_neighbour
      - { alertname: StallscopeDiagnosis, eval_time: 15m, exp_alerts: *victim }
