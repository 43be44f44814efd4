{{- /* `helm upgrade --reuse-values` leaves out values that are new. */}}
{{- $subjects := dig "subjects" list (.Values.plugin | default dict) }}
{{- if $subjects }}
{{- $name := printf "%s:%s:plugin" .Release.Namespace (include "stallscope.fullname" .) | quote }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
rules:
  # A WebSocket is opened with GET, for which newer API servers ask for `create` too.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "stallscope.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}
