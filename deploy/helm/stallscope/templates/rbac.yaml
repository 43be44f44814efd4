{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "stallscope.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if and .Values.rbac.create .Values.kubernetesApi.enabled }}
{{- if not (or .Values.serviceAccount.create .Values.serviceAccount.name) }}
{{- fail "set serviceAccount.name: else every pod of the namespace's default account could list all pods" }}
{{- end }}
{{- /* With the namespace, so that releases of one name don't collide. */}}
{{- $name := printf "%s:%s" .Release.Namespace (include "stallscope.fullname" .) | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "stallscope.serviceAccount" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
