# Makes a SecurityContextConstraints that admits the pod, and turns off CRI-O's seccomp profile for it.
openshift: true
