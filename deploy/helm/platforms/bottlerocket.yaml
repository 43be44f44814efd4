# The defaults are enough: SELinux lets an ordinary container use BPF and write under /var/lib.
# Only userSymbols needs more, to read other containers' files and memory:
#
# userSymbols: true
# securityContext:
#   seLinuxOptions: {type: control_t}
