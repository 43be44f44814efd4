# A second hog on the victim's CPU, in a namespace that is later excluded.
apiVersion: v1
kind: Namespace
metadata: {name: private}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: miner, namespace: private}
spec:
  selector:
    matchLabels: {app: miner}
  template:
    metadata:
      labels: {app: miner}
    spec:
      containers:
        - name: dig
          image: busybox:1.37
          command: [taskset, "2", sh, -c, "while :; do :; done"]
          resources:
            requests: {cpu: 250m}
