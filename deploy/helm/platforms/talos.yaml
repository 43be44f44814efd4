# The defaults are enough, but the namespace needs a label, and the nodes may need settings:
# see docs/platforms.md. Talos's kernel is newer than 5.10, so the pod can do without SYS_RESOURCE.
raiseMemlock: false
