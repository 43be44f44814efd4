# Calls db at its pod's own address.
apiVersion: v1
kind: Pod
metadata: {name: direct, namespace: shop}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 1
  containers:
    - name: server
      image: busybox:1.37
      command: [sh, -ec]
      args:
        - |
          ip address add 10.96.0.52/32 dev eth0
          LISTEN=:80 exec service serve @ADDRESS@:5432
      securityContext:
        capabilities: {add: [NET_ADMIN]}
