{{- with .Values.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "stallscope.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "stallscope.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  {{- /* Only when asked for: older CRDs lack the field, and false would override Prometheus's own setting. */}}
  {{- if .scrapeNativeHistograms }}
  scrapeNativeHistograms: true
  {{- end }}
  selector:
    matchLabels:
      {{- include "stallscope.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ include "stallscope.scheme" $ }}
      honorLabels: true
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
      {{- with .scrapeTimeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      relabelings:
        # The operator sets these to the agent's own pod. Series that have none, such as the
        # node's, would then seem to be that pod's.
        - action: labeldrop
          regex: namespace|pod|container
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        # Unlike the pod's address, this outlives a rollout.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .endpoint }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- end }}
