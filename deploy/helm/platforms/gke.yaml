# For GKE Standard, where the defaults are enough. Autopilot refuses the pod.
# With this a full node makes room for its agent. The chart adds the quota that GKE asks for.
priorityClassName: system-node-critical
