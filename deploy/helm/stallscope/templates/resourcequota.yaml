{{- /* GKE admits a pod of a system class only where a quota names the class. kube-system has one. */}}
{{- $isGke := contains "-gke." .Capabilities.KubeVersion.Version }}
{{- $isSystem := has .Values.priorityClassName (list "system-node-critical" "system-cluster-critical") }}
{{- if and $isGke $isSystem .Values.rbac.create (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: priority-{{ include "stallscope.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ .Values.priorityClassName }}]
{{- end }}
