# The Prometheus Operator's kinds, without its schemas.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PodMonitor, plural: podmonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: prometheusrules.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: PrometheusRule, plural: prometheusrules}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
# For looking at the agent's process from outside.
apiVersion: v1
kind: Pod
metadata: {name: inspector}
spec:
  hostPID: true
  containers:
    - name: shell
      image: busybox:1.37
      securityContext: {privileged: true}
---
# Exits when it is told to, and is started again.
apiVersion: v1
kind: Pod
metadata: {name: phoenix}
spec:
  containers:
    - name: bird
      image: busybox:1.37
      command: [sh, -c, "until [ -e /stop ]; do sleep 1; done"]
