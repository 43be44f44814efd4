apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stallscope.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" . | nindent 4 }}
data:
  config.toml: |
    {{- include "stallscope.config" . | trim | nindent 4 }}
