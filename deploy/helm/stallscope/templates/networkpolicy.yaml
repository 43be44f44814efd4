{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "stallscope.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stallscope.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: {{ $.Values.port | int }}
      {{- with .from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
