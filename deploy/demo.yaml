# A victim that waits for a CPU, and the hog that it waits behind. Both bind themselves to the
# same CPU of one node, so the rest of the cluster loses that one CPU at most.
# To end it: kubectl delete namespace stallscope-demo
apiVersion: v1
kind: Namespace
metadata:
  name: stallscope-demo
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: victim
  namespace: stallscope-demo
spec:
  selector:
    matchLabels: {app: victim}
  template:
    metadata:
      labels: {app: victim}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -c]
          # A little work, ten times a second.
          args:
            - |
              taskset -pc "$(grep Cpus_allowed_list /proc/1/status | grep -o '[0-9]*$')" 1
              while sleep 0.1; do
                i=0
                while [ $i -lt 2000 ]; do i=$((i + 1)); done
              done
          resources:
            requests: {cpu: 50m, memory: 16Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hog
  namespace: stallscope-demo
spec:
  selector:
    matchLabels: {app: hog}
  template:
    metadata:
      labels: {app: hog}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: victim}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: burn
          image: busybox:1.37
          command: [sh, -c]
          args:
            - |
              taskset -pc "$(grep Cpus_allowed_list /proc/1/status | grep -o '[0-9]*$')" 1
              while :; do :; done
          resources:
            # The larger request is the larger share of a contended CPU.
            requests: {cpu: 250m, memory: 16Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
