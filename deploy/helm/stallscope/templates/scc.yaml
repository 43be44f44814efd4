{{- if .Values.openshift }}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) }}
{{- fail "set serviceAccount.name: else every pod of the namespace's default account could mount the node's files" }}
{{- end }}
{{- /* It follows from the pod, so that it allows no more than the pod asks for. */}}
{{- $context := include "stallscope.securityContext" . | fromYaml }}
{{- $seccomp := $context.seccompProfile }}
{{- $profiles := dict
  "RuntimeDefault" "runtime/default"
  "Unconfined" "unconfined"
  "Localhost" (printf "localhost/%v" $seccomp.localhostProfile)
}}
{{- /* The token's volume is projected. */}}
{{- $volumes := list "configMap" "hostPath" "projected" }}
{{- range .Values.extraVolumes }}
{{- $volumes = concat $volumes (keys (omit . "name")) }}
{{- end }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ printf "%s.%s" .Release.Namespace (include "stallscope.fullname" .) | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
users:
  - {{ printf "system:serviceaccount:%s:%s" .Release.Namespace (include "stallscope.serviceAccount" .) | quote }}
priority: 0
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: {{ $context.privileged }}
allowPrivilegeEscalation: {{ or $context.privileged $context.allowPrivilegeEscalation }}
readOnlyRootFilesystem: {{ $context.readOnlyRootFilesystem }}
allowedCapabilities: {{ toJson $context.capabilities.add }}
requiredDropCapabilities: {{ toJson $context.capabilities.drop }}
defaultAddCapabilities: []
seccompProfiles: {{ get $profiles $seccomp.type | list | toJson }}
volumes: {{ uniq $volumes | toJson }}
# CRI-O runs a pod with the host's PIDs as spc_t, whichever label it is given.
seLinuxContext: {type: RunAsAny}
runAsUser: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- end }}
