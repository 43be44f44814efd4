#!/bin/sh
# Makes the guest a Kubernetes node.
set -eux

for module in /etc/node/modules/*; do
    /usr/sbin/insmod "$module"
done
mount -t tracefs tracefs /sys/kernel/tracing

# The pods are on the same link as the control plane, so nothing needs routing.
ip link add cni0 type bridge
ip link set eth0 master cni0
ip link set eth0 up
ip link set cni0 address 52:54:00:00:00:0@HOST@
ip link set cni0 up
ip address add 10.0.0.@HOST@/24 dev cni0
ip route add default via 10.0.0.1

start() {
    systemd-run --unit="node-$1" -p DefaultDependencies=no -p Delegate=yes \
        -p StandardOutput=file:/dev/ttyS1 "$@"
}

start containerd
until ctr version; do sleep 1; done
for image in /etc/node/images/*; do
    ctr --namespace=k8s.io images import "$image"
done
start kubelet --config=/etc/node/kubelet.yaml --kubeconfig=/etc/node/kubelet.conf --node-ip=10.0.0.@HOST@
