image:
  # Where you pushed the image, such as REGISTRY/stallscope.
  repository: stallscope
  # Empty: the chart's appVersion.
  tag: ""
  # "sha256:...". It replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# The agent's settings: the sections and keys of config.example.toml. The pod's capabilities and
# mounts follow from the collectors that are on. The chart itself sets history.directory, host.rootfs,
# http.listen, kubernetes.api, kubernetes.node_name and collectors.offcpu.user_stacks.
config:
  kubernetes:
    # Globs. Empty: all.
    include_namespaces: []
    exclude_namespaces: []
  metrics:
    # "container", "pod" or "owner".
    level: container
  collectors:
    offcpu:
      enabled: true
      stacks: true
    syscalls:
      enabled: false
    funclat:
      # It runs only if `functions` names any.
      enabled: true
      functions: []
      # Unless this is "fexit", the node's tracefs is mounted writable, for kretprobes.
      mechanism: auto
    lbr:
      enabled: false

# Names the programs' own frames in stacks, which app_lock, gc and busy_thread need.
# This adds SYS_PTRACE, with which the pod can read the memory of every process on the node,
# and DAC_READ_SEARCH and CHECKPOINT_RESTORE.
userSymbols: false
# Adds SYS_RESOURCE, to raise the memlock limit. Only Linux 5.10 needs it.
raiseMemlock: true
# Such as [SYS_ADMIN], for kprobes and perf events where kernel.perf_event_paranoid is above 2.
extraCapabilities: []
# Merged over the container's, such as {seLinuxOptions: {type: spc_t}}.
securityContext: {}
# Makes a SecurityContextConstraints that admits the pod, and turns off CRI-O's seccomp profile for it.
openshift: false

history:
  # Keeps a day on each node's disk, in at most 256 MB, where it outlasts the pod. config.history has the limits.
  enabled: true
  # Each release has a directory of its own in it. Uninstalling leaves that behind.
  hostPath: /var/lib/stallscope

kubernetesApi:
  # Watches the node's pods, to name their owners. RBAC can't confine that to one node, so the token
  # can list all pods. With false the pod has no token, and names come from the node's files.
  enabled: true
rbac:
  # False: grant list and watch on pods yourself, and on GKE the quota for priorityClassName.
  create: true
serviceAccount:
  create: true
  # Empty: the release's full name if it is created, else "default".
  name: ""
  annotations: {}

plugin:
  # Who may use `kubectl stallscope`, such as [{kind: Group, name: on-call}]. They can then list pods,
  # Services, EndpointSlices and nodes, and read every workload's stacks. Empty: no role is made.
  subjects: []

# For /metrics and the probes. Stacks stay on the pod's loopback, port 9748.
port: 9747
# Listens on IPv6 too, where the node's kernel has it. False: on IPv4 only.
ipv6: true

otlp:
  # A Secret with headers for config.otlp.endpoint, such as "authorization=Bearer%20TOKEN".
  headersSecret:
    name: ""
    key: headers

resources:
  requests:
    cpu: 20m
    memory: 128Mi
  # BPF maps count as the pod's memory, and so does a command run with `kubectl exec`. There is no
  # CPU limit: a throttled agent would lose events just when the node is in trouble.
  limits:
    memory: 512Mi

updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%
# Such as system-node-critical, so that a full node still gets its agent. On GKE, the chart adds the
# ResourceQuota that a system class needs.
priorityClassName: ""
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        # Fargate and virtual nodes have no kernel to look at.
        - matchExpressions:
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}
            - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
podLabels: {}
podAnnotations: {}
# NODE_NAME and NODE_IP are set before these, so a value can hold $(NODE_IP). In a URL, an IPv6
# address needs brackets: "http://[$(NODE_IP)]:4318".
extraEnv: []
# For certificates and tokens that `config` names.
extraVolumes: []
extraVolumeMounts: []

networkPolicy:
  # Closes the pod to all but `port`.
  enabled: false
  # The peers that may reach `port`. Empty: any.
  from: []
  # Egress rules, which must allow the API server and any OTLP endpoint. Empty: no limit.
  egress: []

# These two need the Prometheus Operator, and the labels by which your Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
  # Empty: Prometheus's own.
  interval: ""
  scrapeTimeout: ""
  # For Prometheus 3.8 and later. It needs the operator's CRDs of 0.88 or later. False: Prometheus's own setting.
  scrapeNativeHistograms: false
  # After the chart's own.
  relabelings: []
  metricRelabelings: []
  # More fields of the endpoint, such as tlsConfig and authorization.
  endpoint: {}
prometheusRule:
  enabled: false
  labels: {}

dashboards:
  # One ConfigMap each, for Grafana's sidecar.
  enabled: false
  # Empty: the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
