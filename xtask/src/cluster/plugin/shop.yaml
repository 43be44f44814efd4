# api, on one node, calls db on the other, which has too low a CPU limit. There is no kube-proxy, so
# each server takes a fixed address itself.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: shop}
spec:
  clusterIP: 10.96.0.50
  selector: {app: db}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db, namespace: shop}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      nodeName: node-2
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -ec]
          args:
            - |
              ip address add 10.96.0.50/32 dev eth0
              arping -U -c 1 -I eth0 10.96.0.50
              LISTEN=:5432 exec service work 20
          resources:
            limits: {cpu: 200m}
          securityContext:
            capabilities: {add: [NET_ADMIN]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: shop}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      nodeName: node-1
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: busybox:1.37
          command: [sh, -ec]
          args:
            - |
              ip route add 10.96.0.50 dev eth0
              ip address add 10.96.0.51/32 dev eth0
              arping -U -c 1 -I eth0 10.96.0.51
              LISTEN=:80 exec service serve 10.96.0.50:5432
          securityContext:
            capabilities: {add: [NET_ADMIN]}
---
# One request at a time, since an emulated node would never catch up with a fixed rate.
apiVersion: v1
kind: Pod
metadata: {name: user, namespace: default}
spec:
  nodeName: node-2
  terminationGracePeriodSeconds: 1
  containers:
    - name: user
      image: busybox:1.37
      command: [sh, -ec]
      args:
        - |
          ip route add 10.96.0.48/29 dev eth0
          sleep 30
          exec service serve watch=10.96.0.51:80 watch=10.96.0.52:80
      securityContext:
        capabilities: {add: [NET_ADMIN]}
